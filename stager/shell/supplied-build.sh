for supplied in "$DEPS_DIR"/*; do
	[[ -d $supplied/lib ]] && export LIBRARY_PATH=$supplied/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
	[[ -d $supplied/include ]] && export CPATH=$supplied/include${CPATH:+:$CPATH}
	[[ -d $supplied/pkgconfig ]] && export PKG_CONFIG_PATH=$supplied/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
	for variable in "$supplied"/env/*; do
		[[ -f $variable ]] && export "${variable##*/}=$(<"$variable")"
	done
done
