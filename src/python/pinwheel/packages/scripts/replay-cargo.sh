#!/bin/sh
# Stands before cargo in a locked step, and first puts the locked crates where it keeps downloads.
locked=/dev/pinwheel/in/cargo
registry=${CARGO_HOME:-$HOME/.cargo}/registry
PATH=${PATH%%"$locked/bin:"*}${PATH#*"$locked/bin:"}

(
    PATH=/usr/bin:/bin
    cd "$locked/registry" || exit
    find . -type d -exec sh -c 'for folder; do mkdir -p "$0/$folder" || exit; done' "$registry" {} +
    find . -type f | while IFS= read -r file; do
        if [ ! -e "$registry/$file" ]; then
            cat "$file" > "$registry/$file"
        elif [ "${file#*/.cache/}" != "$file" ] && ! cmp -s "$file" "$registry/$file"; then
            # An earlier stage has other releases of this crate. The header has 13 bytes.
            tail -c +14 "$file" >> "$registry/$file"
        fi || exit
    done
) || exit
CARGO_NET_OFFLINE=true exec cargo "$@"
