# A step whose programs reach the network through packages/proxy.py, which keeps what they fetch.
# The notes that this writes are read in packages/recorded. The image is thrown away.
pinwheel_before() {
    export PINWHEEL_RECORD="/.pinwheel-record/steps/$pinwheel_step"
    pinwheel_system mkdir "$PINWHEEL_RECORD"
    : > "$PINWHEEL_RECORD/apt"
    : > "$PINWHEEL_RECORD/releases"
    pinwheel_system chmod -R a+rwX "$PINWHEEL_RECORD"
    pinwheel_system pinwheel_conda_records > "$pinwheel_tmp/conda"

    if [ -n "$pinwheel_lacks_lists" ] && [ "$pinwheel_step" = 0 ]; then
        pinwheel_has_lists || pinwheel_system apt-get -qq update || true
    fi
    pinwheel_system sh "$pinwheel_in/record-releases.sh"
    pinwheel_use_apt_settings record.conf
    pinwheel_use_empty_caches
    pinwheel_use_fixed_times
    pinwheel_use_proxy
    pinwheel_stand_before_cargo
    pinwheel_hold
}

pinwheel_use_proxy() {
    set -- "${pinwheel_proxy%%STEP*}$pinwheel_step${pinwheel_proxy#*STEP}"
    export http_proxy="$1" https_proxy="$1" HTTP_PROXY="$1" HTTPS_PROXY="$1" PIP_PROXY="$1"
    export no_proxy="$pinwheel_no_proxy" NO_PROXY="$pinwheel_no_proxy"
    unset all_proxy ALL_PROXY
    for pinwheel_name in SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT CONDA_SSL_VERIFY \
        MAMBA_SSL_VERIFY CARGO_HTTP_CAINFO GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS; do
        export "$pinwheel_name=$pinwheel_in/authority.crt"
    done
    { pinwheel_system cat /etc/wgetrc 2> /dev/null; echo "ca_certificate=$SSL_CERT_FILE"; } \
        > "$pinwheel_tmp/wgetrc"
    export SYSTEM_WGETRC="$pinwheel_tmp/wgetrc"
}

# Keeps to the releases of the old lock. Of two preferences for one version, apt takes the first.
pinwheel_hold() {
    if [ -s "$pinwheel_in/preferences" ] && [ -w /etc/apt/preferences.d ]; then
        pinwheel_system cp "$pinwheel_in/preferences" /etc/apt/preferences.d/zzz-pinwheel
        echo "#include \"$pinwheel_in/held.conf\";" >> "$APT_CONFIG"
    fi
    [ -z "$pinwheel_conda_pins" ] || export CONDA_PINNED_PACKAGES="$pinwheel_conda_pins"
    [ -z "$pinwheel_mamba_pins" ] || export MAMBA_PINNED_PACKAGES="$pinwheel_mamba_pins"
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
