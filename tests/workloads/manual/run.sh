#!/usr/bin/env bash
# Runs each argument as a command from the docs, in a folder with a small project that is being served.
# It must be in PID, mount and network namespaces of its own. LOOPSCOPE and NODE name those programs.
set -euo pipefail

[ "$#" -gt 0 ] || exit 0
ip link set lo up
mount -t tmpfs none /var/lib
cp "$(dirname "$0")"/{app.js,package.json} .
mkdir bin
ln -s "$NODE" bin/node
export PATH="$PWD/bin:$PATH" npm_config_update_notifier=false

# The tests are root already.
cat >bin/sudo <<'END'
#!/bin/sh
[ "$1" != -E ] || shift
exec env "$@"
END
# A command that runs until it is stopped gets Ctrl-C.
cat >bin/loopscope <<'END'
#!/bin/sh
case $1 in attach | daemon) exec timeout --foreground --preserve-status --signal INT 1.5 "$LOOPSCOPE" "$@" ;; esac
exec "$LOOPSCOPE" "$@"
END
chmod +x bin/sudo bin/loopscope

node app.js &
pid=$!
timeout 20 bash -c 'until : </dev/tcp/127.0.0.1/3000; do sleep 0.05; done' 2>/dev/null
for command; do
    echo "$ $command" >&2
    PORT=3001 bash -o pipefail -c "${command//<pid>/$pid}" >/dev/null
done
