# A step with the network, whose package managers write down what they fetch.
# packages/recording.py reads the folder that this fills. The image is thrown away.
pinwheel_before() {
    PINWHEEL_RECORD=$(pinwheel_system mktemp -d /.pinwheel-record/steps/step.XXXXXX)
    export PINWHEEL_RECORD
    for pinwheel_name in apt releases pip stderr; do
        : > "$PINWHEEL_RECORD/$pinwheel_name"
    done
    pinwheel_system chmod -R a+rwX "$PINWHEEL_RECORD"
    pinwheel_system pinwheel_conda_records > "$pinwheel_tmp/conda"

    if [ -n "$pinwheel_lacks_lists" ] && [ ! -e /.pinwheel-record/steps/has-run ]; then
        pinwheel_has_lists || pinwheel_system apt-get -qq update || true
    fi
    [ -e /.pinwheel-record/steps/has-run ] || : > /.pinwheel-record/steps/has-run
    pinwheel_system sh "$pinwheel_in/record-releases.sh"
    pinwheel_use_apt_settings record.conf
    pinwheel_use_empty_caches
    export PIP_LOG="$PINWHEEL_RECORD/pip"
    export RUST_LOG=uv_client::cached_client=debug,uv_resolver::resolver=debug
    pinwheel_hold
}

# Keeps to the releases of the old lock. Of two preferences for one version, apt takes the first.
pinwheel_hold() {
    if [ -s "$pinwheel_in/preferences" ] && [ -w /etc/apt/preferences.d ]; then
        pinwheel_system cp "$pinwheel_in/preferences" /etc/apt/preferences.d/zzz-pinwheel
        echo "#include \"$pinwheel_in/held.conf\";" >> "$APT_CONFIG"
    fi
    if [ -s "$pinwheel_in/constraints.txt" ]; then
        set -- "$pinwheel_in/constraints.txt" "$pinwheel_in/pypi"
        export PIP_CONSTRAINT="${PIP_CONSTRAINT:+$PIP_CONSTRAINT }$1"
        export UV_CONSTRAINT="${UV_CONSTRAINT:+$UV_CONSTRAINT }$1"
        export PIP_BUILD_CONSTRAINT="${PIP_BUILD_CONSTRAINT:+$PIP_BUILD_CONSTRAINT }$1"
        export UV_BUILD_CONSTRAINT="${UV_BUILD_CONSTRAINT:+$UV_BUILD_CONSTRAINT }$1"
        export PIP_FIND_LINKS="${PIP_FIND_LINKS:+$PIP_FIND_LINKS }$2"
        export UV_FIND_LINKS="${UV_FIND_LINKS:+$UV_FIND_LINKS,}$2"
    fi
    [ -z "$pinwheel_conda_pins" ] || export CONDA_PINNED_PACKAGES="$pinwheel_conda_pins"
}

# uv logs to the standard error alone.
pinwheel_run() {
    "$@" 2>> "$PINWHEEL_RECORD/stderr"
    set -- $?
    pinwheel_system grep -av 'DEBUG' "$PINWHEEL_RECORD/stderr" >&2
    return "$1"
}

pinwheel_conda_records() {
    pinwheel_conda_folders | while IFS= read -r folder; do
        find "$folder" -maxdepth 1 -name '*.json'
    done
}

pinwheel_after() {
    pinwheel_conda_records | while IFS= read -r record; do
        grep -qxF "$record" "$pinwheel_tmp/conda" ||
            cp "$record" "$(mktemp "$PINWHEEL_RECORD/conda.XXXXXX")"
    done
    # The stage's last step has the last word.
    rm -f /.pinwheel-record/steps/leaves-lists
    ! pinwheel_has_lists || : > /.pinwheel-record/steps/leaves-lists
    rm -rf "$pinwheel_caches"
    chmod -R a+rX "$PINWHEEL_RECORD"
}
