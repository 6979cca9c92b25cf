# Makes what Cloud Foundry's supply buildpacks installed usable. A finalize script does this itself.
for supplied in "$DEPS_DIR"/*; do
	[[ -d $supplied/bin ]] && export PATH=$supplied/bin:$PATH
	[[ -d $supplied/lib ]] && export LD_LIBRARY_PATH=$supplied/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
