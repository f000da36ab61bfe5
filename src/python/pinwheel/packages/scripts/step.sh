# Runs one RUN of a Dockerfile:
#     sh step.sh [--step NUMBER] [--latest-time SECONDS] [--script TEXT] COMMAND...
# The mode's own file defines `pinwheel_before` and `pinwheel_after`. All variables here start
# with pinwheel_, since assigning to one that the image exports would change it for the command.
pinwheel_in=/dev/pinwheel/in
pinwheel_tmp=/dev/pinwheel/tmp
. "$pinwheel_in/settings.sh"

# The step's own PATH may lack the system's programs.
pinwheel_system() {
    (PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH; "$@")
}

pinwheel_use_apt_settings() {
    [ -z "${APT_CONFIG-}" ] || echo "#include \"$APT_CONFIG\";" > "$pinwheel_tmp/apt.conf"
    echo "#include \"$pinwheel_in/$1\";" >> "$pinwheel_tmp/apt.conf"
    export APT_CONFIG="$pinwheel_tmp/apt.conf"
}

pinwheel_has_lists() {
    set -- /var/lib/apt/lists/*Packages*
    [ -e "$1" ]
}

pinwheel_conda_folders() {
    find / -xdev -maxdepth 7 -type d -name conda-meta -prune 2> /dev/null
}

# A cache that outlives the step could hide a download, or offer a file that the lock lacks.
pinwheel_use_empty_caches() {
    pinwheel_caches=/var/tmp/.pinwheel
    [ -w /var/tmp ] || pinwheel_caches=$pinwheel_tmp/caches
    export PIP_CACHE_DIR="$pinwheel_caches/pip" CONDA_PKGS_DIRS="$pinwheel_caches/conda"
    # Such links would point into the cache. uv then stays as it is set.
    [ "${UV_LINK_MODE-}" = symlink ] || export UV_CACHE_DIR="$pinwheel_caches/uv"
}

# With the first, an installer's bytecode holds the hash of its source in place of a time.
# Bytecode that an import writes always holds a time.
pinwheel_use_fixed_times() {
    export SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-$pinwheel_date}" PYTHONDONTWRITEBYTECODE=1
    export PYTHONHASHSEED="${PYTHONHASHSEED:-0}" PIP_DISABLE_PIP_VERSION_CHECK=1
}

# Puts cargo.sh before cargo, where the stage has both.
pinwheel_stand_before_cargo() {
    [ ! -e "$pinwheel_in/cargo/bin" ] || ! command -v cargo > /dev/null ||
        PATH=$pinwheel_in/cargo/bin:$PATH
}

if [ "$1" = --step ]; then
    pinwheel_step=$2
    shift 2
fi
pinwheel_latest_time=
if [ "$1" = --latest-time ]; then
    pinwheel_latest_time=$2
    shift 2
fi
if [ "$1" = --script ]; then
    printf %s "$2" > "$pinwheel_tmp/script"
    pinwheel_system chmod 755 "$pinwheel_tmp/script"
    shift 2
    set -- "$@" "$pinwheel_tmp/script"
fi

pinwheel_run() {
    "$@"
}

. "$pinwheel_in/$pinwheel_mode.sh"
pinwheel_before
pinwheel_run "$@" || exit
pinwheel_system pinwheel_after
