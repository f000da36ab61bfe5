#!/bin/sh
# Stands before one of apt's download methods, whose name it has, and writes down what apt asks.
PATH=/usr/bin:/bin
tee -a "$PINWHEEL_RECORD/apt" | "/usr/lib/apt/methods/${0##*/}"
