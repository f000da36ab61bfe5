#!/bin/sh
# Stands before one of apt's download methods, whose name it has, and writes down what apt asks.
# apt runs a method for each host at once, so each message is written in one piece.
PATH=/usr/bin:/bin
message=''
while IFS= read -r line; do
    message="$message$line
"
    [ -z "$line" ] || continue
    # The first is all of the configuration, which is too long for one write.
    case $message in 601*) ;; *) printf %s "$message" >> "$PINWHEEL_RECORD/apt" ;; esac
    printf %s "$message"
    message=''
done | "/usr/lib/apt/methods/${0##*/}"
