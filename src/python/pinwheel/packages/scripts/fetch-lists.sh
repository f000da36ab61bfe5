#!/bin/sh
# This image was built from a lock by Pinwheel, without the lists that `apt-get update` leaves.
# This fetches them when they are first needed. An update removes the mark, as it does any stray file.
if [ -e /var/lib/apt/lists/not-fetched ] && [ -w /var/lib/apt/lists ]; then
    for word; do
        case $word in
        update | clean | autoclean | dist*clean | remove | purge | autoremove | autopurge) break ;;
        *install | *upgrade | download | source | build-dep | satisfy | search | show | policy | madison)
            /usr/bin/apt-get -qq update >&2
            break
            ;;
        esac
    done
fi
exec "/usr/bin/${0##*/}" "$@"
