# shellcheck shell=sh
# What the guests of `cargo xtask test-install` and `cargo xtask test-container` both check.

# Prints the lines of stdin that match, and all of it if none does.
expect() {
    cat >/run/seen
    grep -E -- "$1" /run/seen || { cat /run/seen; echo "expected: $1"; return 1; }
}

# Runs a command until a line of its output matches. The seconds are those of the guest's clock.
await() {
    pattern=$1
    shift
    for _ in $(seq 60); do
        "$@" >/run/awaited 2>&1 || true
        if grep -Eq -- "$pattern" /run/awaited; then break; fi
        sleep 1
    done
    expect "$pattern" </run/awaited
}

# A stall of frozen.js is in the recordings, with the line and the text of its original source.
recorded_with_source() {
    await '"culprit":\{[^}]*frozen\.ts","line":7,.*Atomics\.wait' \
        find "$1/" -name '*.jsonl' -exec cat {} + >/run/found || { cat /run/found; return 1; }
    echo "recorded: frozen.ts:7, with its source lines"
}
