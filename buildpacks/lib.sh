# What the built-in buildpacks share. Each is one bin/supply BUILD_DIR CACHE_DIR DEPS_DIR INDEX, which sources this.
# A build runs at the paths that the app will have, so what it installs needs no relocating.
set -euo pipefail
shopt -s nullglob

buildpack=${BASH_SOURCE[0]%/*}
app=$1 cache=$2 deps=$3/$4
profile=${3%/*}/profile.d/$(printf %03d "$4")-built-in.sh
cd "$app"

step() { printf -- '-----> %s\n' "$*"; }
note() { printf '       %s\n' "$@"; }
warn() { printf ' !     %s\n' "$@"; }
fail() {
	warn "$@"
	exit 1
}
has() { command -v "$1" >/dev/null; }

# provide runs lines of shell now, before later buildpacks, and at each start of the app.
provide() {
	printf '%s\n' "$@" >>"$profile"
	printf '%s\n' "$@" >>"$buildpack/export"
	source "$buildpack/export"
}

# web names the command to start when neither a Procfile nor the push gives one.
web() {
	printf 'processes:\n- type: web\n  command: |2-\n    %s\n' "${1//$'\n'/$'\n'    }" >"$deps/launch.yml"
}

# first_file prints the first of its arguments that is a file, if any is.
first_file() {
	local file
	for file; do
		if [[ -f $file ]]; then
			printf '%s\n' "$file"
			return
		fi
	done
}

# version_in FILE PATTERN prints the first version on a line that matches, leaving out comments.
version_in() {
	[[ -f $1 ]] || return 0
	tr -cd '\t\n -~' <"$1" | sed 's/#.*//' | grep -E -- "$2" | grep -oE '[0-9]+(\.[0-9]+)*' | sed -n 1p || true
}

# older A B says whether version A comes before version B.
older() { [[ $1 != "$2" ]] && printf '%s\n' "$1" "$2" | sort -CV; }

# mend IMAGE prints the commands that give the app a stack made from an official image.
mend() {
	local name=${1/:/-}
	warn "An operator can add a stack that has it:" "    dea stack add $name $1" "Then push with:" "    dea push -s $name"
}

# need COMMAND IMAGE ends the build if the stack lacks a tool.
need() {
	has "$1" && return
	warn "The stack $DEA_STACK has no $1."
	mend "$2"
	exit 1
}

# check_version TITLE HAVE WANT PARTS IMAGE compares the stack's toolchain with what the app asks for. The first PARTS
# numbers of a version name a release of the language. An app can be expected to run on a later one, not an earlier.
check_version() {
	local title=$1 have=$2 want=$3 parts=$4 image=$5
	step "Using $title $have"
	[[ -z $want || $have. == "$want".* ]] && return
	warn "The app asks for $title $want, and the stack $DEA_STACK has $have."
	mend "$image"
	if older "$(cut -d. -f"1-$parts" <<<"$have")" "$(cut -d. -f"1-$parts" <<<"$want")"; then
		exit 1
	fi
	warn "Going on with $have."
}
