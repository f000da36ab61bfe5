# A step with no network, whose package managers find the locked files.
pinwheel_before() {
    : > "$pinwheel_tmp/started"
    [ -z "$pinwheel_latest_time" ] || pinwheel_wait_for_the_clock
    pinwheel_attempts=$(pinwheel_network_attempts)
    pinwheel_use_empty_caches
    pinwheel_use_apt_settings replay.conf
    pinwheel_system mkdir -p -m 777 "$pinwheel_tmp/lists" "$pinwheel_tmp/lists/partial"

    export PIP_NO_INDEX=1 UV_OFFLINE=1
    [ -n "${PIP_FIND_LINKS-}" ] || PIP_FIND_LINKS=$(pinwheel_configured_links)
    export PIP_FIND_LINKS="${PIP_FIND_LINKS:+$PIP_FIND_LINKS }$pinwheel_in/pypi"
    export UV_FIND_LINKS="${UV_FIND_LINKS:+$UV_FIND_LINKS,}$pinwheel_in/pypi"
    if [ -n "$pinwheel_conda_address" ]; then
        export CONDA_CHANNEL_ALIAS="file://$pinwheel_in/conda"
        export MAMBA_CHANNEL_ALIAS="$CONDA_CHANNEL_ALIAS"
        # Miniforge names servers for conda-forge, which mamba takes before the alias.
        export MAMBA_MIRRORED_CHANNELS="$pinwheel_conda_mirrors"
    fi
    # Go asked its checksum database when the modules were locked.
    [ ! -e "$pinwheel_in/go" ] || export GOPROXY="file://$pinwheel_in/go" GOSUMDB=off
    pinwheel_use_fixed_times
    pinwheel_stand_before_cargo
    [ ! -e "$pinwheel_in/downloads" ] || PATH=$pinwheel_in/downloads/bin:$PATH

    [ -z "$pinwheel_reuses_lists" ] || pinwheel_system apt-get -qq update || true
}

# Files get their times from a clock that ticks, and a change in the first tick would look older.
pinwheel_wait_for_the_clock() {
    until [ "$pinwheel_tmp/now" -nt "$pinwheel_tmp/started" ]; do
        echo > "$pinwheel_tmp/now" || return
    done
}

# The folders of `find-links` in pip's settings, which our variable would hide. The last one counts.
pinwheel_configured_links() (
    set -f
    links=
    for file in /etc/xdg/pip/pip.conf /etc/pip.conf "${HOME-}/.pip/pip.conf" \
        "${XDG_CONFIG_HOME:-${HOME-}/.config}/pip/pip.conf" "${VIRTUAL_ENV-}/pip.conf" \
        "${PIP_CONFIG_FILE-}"; do
        is_inside=
        [ ! -r "$file" ] || while IFS= read -r line || [ -n "$line" ]; do
            case $line in
            find[-_]links*[=:]*) is_inside=1 links=${line#*[=:]} ;;
            [[:blank:]]*) [ -z "$is_inside" ] || links="$links $line" ;;
            ?*) is_inside= ;;
            esac
        done < "$file"
    done
    for link in $links; do
        case $link in /* | file:*) printf '%s ' "$link" ;; esac
    done
)

# The kernel's counts of packets with no route, and of connections and datagrams that nobody took.
pinwheel_network_attempts() {
    while read -r pinwheel_names && read -r pinwheel_counts; do
        set -- $pinwheel_counts
        for pinwheel_name in $pinwheel_names; do
            case $pinwheel_name in OutNoRoutes | AttemptFails | NoPorts) echo "$1" ;; esac
            shift
        done
    done < /proc/net/snmp
    [ ! -r /proc/net/snmp6 ] || while read -r pinwheel_name pinwheel_count; do
        [ "$pinwheel_name" != Ip6OutNoRoutes ] || echo "$pinwheel_count"
    done < /proc/net/snmp6
}

pinwheel_run() {
    "$@"
    set -- $?
    # `curl | sh` ends well when curl fails, and would leave an image that lacks something.
    if [ "$(pinwheel_network_attempts)" != "$pinwheel_attempts" ]; then
        echo "pinwheel: this step tried to reach the network." >&2
        [ "$1" != 0 ] || return 1
    fi
    return "$1"
}

pinwheel_after() {
    [ -z "$pinwheel_leaves_lists" ] || pinwheel_promise_lists || exit
    [ ! -e "$pinwheel_caches" ] || rm -rf "$pinwheel_caches"
    for log in dpkg.log alternatives.log fontconfig.log apt/history.log apt/term.log \
        apt/eipp.log.xz; do
        [ ! "/var/log/$log" -nt "$pinwheel_tmp/started" ] || : > "/var/log/$log"
    done
    # The first holds inode numbers. The ids are random, and each container must make its own.
    for file in /var/cache/ldconfig/aux-cache /var/lib/dbus/machine-id; do
        [ -L "$file" ] || [ ! "$file" -nt "$pinwheel_tmp/started" ] || rm -f "$file"
    done
    [ ! /etc/machine-id -nt "$pinwheel_tmp/started" ] || : > /etc/machine-id
    [ -z "$pinwheel_uses_uv" ] || pinwheel_forget_uv_times || exit
    [ -z "$pinwheel_conda_address" ] || pinwheel_restore_conda_records || exit
    [ -z "$pinwheel_latest_time" ] || pinwheel_lower_times
}

# Only of what this step has changed, or the base's files would be copied into its layer. It may
# fail, as without GNU's find or for another user's file: Pinwheel then writes the layer again.
pinwheel_lower_times() {
    find / -xdev -cnewer "$pinwheel_tmp/started" -newermt "@$pinwheel_latest_time" \
        -exec touch -h -d "@$pinwheel_latest_time" {} + 2> /dev/null || true
}

# No lock can hold apt's lists, which a mirror replaces daily. So the image gets what fetches them.
pinwheel_promise_lists() {
    [ -e "$pinwheel_tmp/indexes" ] && [ -w /var/lib/apt/lists ] || return 0
    : > /var/lib/apt/lists/not-fetched
    for program in apt apt-cache apt-get; do
        [ -e "/usr/local/bin/$program" ] ||
            install -D -m 755 "$pinwheel_in/fetch-lists.sh" "/usr/local/bin/$program" || return
    done
}

# uv notes the time of a wheel that it finds in a folder, and of none that it finds in an index.
pinwheel_forget_uv_times() {
    find / -xdev -path '*.dist-info/uv_cache.json' -newer "$pinwheel_tmp/started" 2> /dev/null |
        while IFS= read -r note; do
            [ ! -e "${note%/*}/direct_url.json" ] || continue
            rm "$note" && sed -i '/\.dist-info\/uv_cache\.json,/d' "${note%/*}/RECORD" || exit
        done
}

pinwheel_restore_conda_records() {
    address=$(printf '%s\n' "$pinwheel_conda_address" | sed 's/[\\&|]/\\&/g')
    pinwheel_conda_folders | while IFS= read -r folder; do
        find "$folder" -maxdepth 1 -type f -newer "$pinwheel_tmp/started" -exec sed -i \
            -e "s|file://$pinwheel_in/conda|$address|g" \
            -e "s|/file/*$pinwheel_in/conda||" \
            -e "s|^==> .* <==\$|==> $pinwheel_day <==|" {} + || exit
    done
}
