#!/bin/sh
# Becomes the Debian Node that is unpacked beside this script, keeping the pid.
# That Node loads part of itself from /usr/share/nodejs, so it gets a private mount namespace
# with its own files laid over /usr/share.
set -eu

root=${0%/*}

if [ "${1-}" != --in-namespace ]; then
    if [ "$(id -u)" -eq 0 ]; then
        exec unshare --mount "$0" --in-namespace "$@"
    fi
    exec unshare --map-root-user --mount "$0" --in-namespace "$@"
fi
shift

mount -t overlay overlay -o "ro,lowerdir=$root/usr/share:/usr/share" /usr/share
for libraries in "$root"/usr/lib/*-linux-gnu; do
    export LD_LIBRARY_PATH="$libraries"
done
exec "$root/usr/bin/node" "$@"
