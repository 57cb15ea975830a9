#!/bin/sh
# The RUSTC_WRAPPER of the probes' build.
# Cargo hashes the path of Rust's source into each crate's `-C metadata`, which ends up in symbol
# names. For BPF crates, this puts the package's name and version in its place.
set -eu

case " $* " in
*" --target bpfel-unknown-none "*)
    for argument; do
        shift
        case $argument in
        metadata=*) argument="metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION" ;;
        esac
        set -- "$@" "$argument"
    done
    ;;
esac
exec "$@"
