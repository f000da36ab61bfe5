#!/bin/sh
# Stands before curl or wget in a locked step, and gives the locked file for each URL that has one.
# With any other URL the real program runs, and fails for want of the network.
locked=/dev/pinwheel/in/downloads
PATH=${PATH%%"$locked/bin:"*}${PATH#*"$locked/bin:"}

# Sets `folder`, which has the file under its own name and as index.html.
is_locked() {
    case $1 in http://* | https://*) ;; *) return 1 ;; esac
    folder=$locked/$(
        PATH=/usr/bin:/bin
        printf %s "${1%%#*}" | sed 's|://[^/]*@|://|' | tr -d '\n' | sha256sum | cut -c 1-16
    )
    [ -e "$folder/index.html" ]
}

# curl reads a file as it would a server, with all of its options.
as_curl() {
    allowed=
    for argument; do
        shift
        if is_locked "$argument"; then
            name=${argument%%[?#]*}
            name=${name##*/}
            argument=file://$folder/${name:-index.html} allowed=+file
        fi
        set -- "$@" "$argument"
    done
    exec curl "$@" ${allowed:+--proto "$allowed"}
}

# wget reads no files. Of its options, only these two change what it leaves.
as_wget() {
    output= prefix=. previous= folders=
    for argument; do
        case $previous in
        --output-document) output=$argument ;;
        --directory-prefix) prefix=$argument ;;
        --*) ;;
        -O | -[!OP]*O) output=$argument ;;
        -P | -[!OP]*P) prefix=$argument ;;
        esac
        case $argument in
        --output-document=*) output=${argument#*=} ;;
        --directory-prefix=*) prefix=${argument#*=} ;;
        --*) ;;
        -O?* | -[!P]O?* | -[!P][!P]O?*) output=${argument#*O} ;;
        -P?* | -?P?*) prefix=${argument#*P} ;;
        *://*) is_locked "$argument" && folders="$folders $folder" || exec wget "$@" ;;
        esac
        previous=$argument
    done
    [ -n "$folders" ] || exec wget "$@"
    PATH=/usr/bin:/bin
    [ "${output:--}" = - ] || exec > "$output"
    for folder in $folders; do
        if [ -n "$output" ]; then
            cat "$folder/index.html"
        else
            mkdir -p "$prefix" && cat "$folder/index.html" > "$prefix/$(cat "$folder.name")"
        fi || exit
    done
}

"as_${0##*/}" "$@"
