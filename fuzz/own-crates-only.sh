#!/usr/bin/env bash
# A wrapper for rustc that keeps cargo-fuzz's flags from dependencies. The fuzzer then follows the
# edges of our own code, and builds and runs faster. Generic code counts where it is used.
if [[ "${CARGO_PKG_NAME:-loopscope}" == loopscope* ]]; then
    exec "$@"
fi
kept=()
for argument in "$@"; do
    [[ "$argument" == -Cpasses=* || "$argument" == -Cllvm-args=* ]] || kept+=("$argument")
done
exec "${kept[@]}"
