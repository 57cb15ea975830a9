#!/usr/bin/env bash
# The one step of action.yml, which puts its inputs in LOOPSCOPE_INPUT_*. It ends with the exit
# status of `loopscope check`.
set -euo pipefail

fail() {
    echo "::error title=loopscope::$1"
    exit 2
}

command=${LOOPSCOPE_INPUT_COMMAND:-}
[[ $command == *[![:space:]]* ]] || fail "The input 'command' is empty; give one, such as 'npm test'."
[[ $(uname -sm) =~ ^Linux\ (x86_64|aarch64)$ ]] ||
    fail "loopscope needs Linux on x86-64 or arm64; change 'runs-on'."

# xargs splits at blanks and honours quotes, but unlike a shell it expands and runs nothing.
words=$(mktemp -p "$RUNNER_TEMP")
printf '%s\n' "${LOOPSCOPE_INPUT_BUDGETS:-}" "${LOOPSCOPE_INPUT_FLAGS:-}" |
    xargs --no-run-if-empty printf '%s\0' >"$words" ||
    fail "The input 'budgets' or 'flags' has an open quote; close it on the same line."
mapfile -d '' -t flags <"$words"
rm "$words"

for name in config baseline load junit; do
    input=LOOPSCOPE_INPUT_${name^^}
    [[ -z ${!input:-} ]] || flags+=("--$name=${!input}")
done
[[ -z ${GITHUB_STEP_SUMMARY:-} ]] || flags+=("--markdown=$GITHUB_STEP_SUMMARY")

# Plain words need no shell, and without one the verdict is headed by the command's own name.
if [[ $command =~ ^[[:alnum:]_./-]+(\ [[:alnum:]_./:=@\ -]*)?$ ]]; then
    read -ra program <<<"$command"
else
    program=(bash -c "set -eo pipefail; $command")
fi

binary=${LOOPSCOPE_INPUT_BINARY:-}
if [[ -z $binary ]]; then
    type cargo &>/dev/null || fail "cargo is missing; install Rust first, or give the input 'binary'."
    echo '::group::Build loopscope'
    # From its own folder, so that the checked project's toolchain file does not apply.
    (cd "$GITHUB_ACTION_PATH" &&
        cargo build --release --locked --package loopscope --target-dir "$RUNNER_TEMP/loopscope") ||
        fail "loopscope did not build; see cargo's message above, or give the input 'binary'."
    echo '::endgroup::'
    binary=$RUNNER_TEMP/loopscope/release/loopscope
fi
binary=$(type -P -- "$binary") || fail "The input 'binary' names no program; give its path."

as_root=()
if ((EUID != 0)); then
    sudo --non-interactive true || fail "Tracing needs root; use a runner with passwordless sudo."
    as_root=(sudo --non-interactive --preserve-env env)
    # sudo drops or replaces these even when it is asked to preserve the environment.
    for name in PATH LD_LIBRARY_PATH NODE_PATH PYTHONHOME PYTHONPATH TMPDIR; do
        [[ ! -v $name ]] || as_root+=("$name=${!name}")
    done
fi

exec "${as_root[@]}" "$binary" check "${flags[@]}" -- "${program[@]}"
