for supplied in "$DEPS_DIR"/*/profile.d/*; do
	[[ -f $supplied ]] && source "$supplied"
done
unset supplied
