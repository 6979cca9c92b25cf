# Sources the export files before the argument --, then becomes the command after it.
dea_arguments=("$@")
while [[ ${dea_arguments[0]} != -- ]]; do
	[[ -f ${dea_arguments[0]} ]] && source "${dea_arguments[0]}"
	dea_arguments=("${dea_arguments[@]:1}")
done
exec "${dea_arguments[@]:1}"
