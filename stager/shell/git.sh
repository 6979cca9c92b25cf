# Checks out ref $2 of the repository $1 in the working directory, and prints the commit.
set -eu
export GIT_TERMINAL_PROMPT=0
url=$1 ref=$2

git init --quiet
git config remote.origin.url "$url"
commit=FETCH_HEAD
# The least that will do: one commit; its history, from a plain file server; everything, for a short hash.
if ! git fetch --quiet --depth 1 origin "$ref" 2>/dev/null && ! git fetch --quiet origin "$ref" 2>/dev/null; then
	git fetch --quiet --tags origin '+refs/heads/*:refs/remotes/origin/*'
	if ! commit=$(git rev-parse --quiet --verify "$ref^{commit}"); then
		echo "The repository has no branch, tag or commit named $ref." >&2
		exit 1
	fi
fi
git checkout --quiet --detach "$commit"
if [[ -f .gitmodules ]]; then
	git submodule --quiet update --init --recursive >&2
fi
git rev-parse HEAD
