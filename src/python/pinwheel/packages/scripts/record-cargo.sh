#!/bin/sh
# Stands before cargo in a recording, and notes its registry's folder and the Cargo.lock that it used.
own=/dev/pinwheel/in/cargo/bin:
PATH=${PATH%%"$own"*}${PATH#*"$own"}
cargo "$@"
status=$?

PATH=/usr/bin:/bin
ls "${CARGO_HOME:-$HOME/.cargo}/registry/index" >> "$PINWHEEL_RECORD/cargo-folders" 2> /dev/null
folder=$PWD
for argument; do
    case $argument in */Cargo.toml) folder=$(dirname "${argument#--manifest-path=}") ;; esac
done
cd "$folder" 2> /dev/null && until [ -e Cargo.lock ] || [ "$PWD" = / ]; do cd ..; done
[ ! -e Cargo.lock ] || cat Cargo.lock >> "$PINWHEEL_RECORD/Cargo.lock"
exit "$status"
