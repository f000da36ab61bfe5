#!/bin/sh
# Takes the place of apt's methods for http, https and signatures, and serves the locked files.
# The signatures were checked when the files were locked, and their hashes just before this build.
PATH=/usr/bin:/bin
debs=/dev/pinwheel/in/deb
indexes=/dev/pinwheel/tmp/indexes

hash_of() {
    set -- $(sha256sum < "$1")
    echo "$1"
}

done_with() {
    size=$(wc -c < "$1")
    printf '201 URI Done\nURI: %s\nFilename: %s\nSize: %s\nChecksum-FileSize-Hash: %s\n' \
        "$uri" "$1" "$size" "$size"
    printf 'SHA256-Hash: %s\n\n' "${2:-$(hash_of "$1")}"
}

# Sets `id` as `repository_id` of graph/stage_lock.py does, and `index` to that source's folder.
find_source() {
    id=$(printf '%s %s\n' "$repository" "$release" | sed 's|^[^/]*//\([^/]*@\)\{0,1\}||')
    id=$(printf %s "$id" | sha256sum | cut -c 1-12)
    index=$indexes/$id
}

answer() {
    case $uri in
    gpgv:* | sqv:*)
        printf '201 URI Done\nURI: %s\nFilename: %s\n' "$uri" "$destination"
        printf 'Signed-By: 0\nGPGVOutput: GOODSIG 0\n\n'
        return
        ;;
    */InRelease)
        find_source
        sh /dev/pinwheel/in/apt-index.sh "$debs" "$release" "$id" "$index" >&2 && {
            printf -- '-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n'
            cat "$index/Release"
            printf -- '-----BEGIN PGP SIGNATURE-----\n\n-----END PGP SIGNATURE-----\n'
        } > "$destination" && done_with "$destination" && return
        ;;
    */Packages)
        find_source
        below=${component:+$component/binary-${uri##*/binary-}}
        cat "$index/${below:-Packages}" > "$destination" && done_with "$destination" && return
        ;;
    *.deb)
        name=${uri##*/}
        cat "$debs/$name" > "$destination" && done_with "$destination" "${name%.deb}" && return
        ;;
    esac
    printf '400 URI Failure\nURI: %s\nMessage: it is not in the lock\n\n' "$uri"
}

printf '100 Capabilities\nVersion: 1.2\nSingle-Instance: true\n\n'
uri= repository= release= component=
while IFS= read -r line; do
    case $line in
    "URI: "*) uri=${line#URI: } ;;
    "Filename: "*) destination=${line#Filename: } ;;
    "Target-Repo-URI: "*) repository=${line#*: } ;;
    "Target-Release: "*) release=${line#*: } ;;
    "Target-Component: "*) component=${line#*: } ;;
    "") [ -z "$uri" ] || answer < /dev/null; uri= repository= release= component= ;;
    esac
done
