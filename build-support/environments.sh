# shellcheck shell=bash
# Hash-locked Python environments in the cache folder. The caller sets $root.

launcher=${PINWHEEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pinwheel}/launcher

checksum() { { sha256sum 2> /dev/null || shasum -a 256; } < "$1" | cut -d' ' -f1; }

is_python() {
    "$1" -c "import ensurepip, sys; sys.exit(not sys.version.startswith('$2.'))" 2> /dev/null
}

# find_python VERSION USER: prints a Python of that version, and installs one if there is none.
find_python() {
    local python installer own=$launcher/python-$1
    for python in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1"*"/bin/python$1"; do
        is_python "$python" "$1" && { echo "$python"; return; }
    done
    if [[ ! -e $own/complete ]]; then
        echo "Installing Python $1, which $2 needs." >&2
        rm -rf "$own"
        if installer=$(type -P micromamba || type -P mamba || type -P conda); then
            "$installer" create --yes --quiet --prefix "$own" --override-channels \
                --channel conda-forge "python=$1" >&2 || exit
        elif type -P uv > /dev/null; then
            uv python install --no-bin --install-dir "$own" "$1" >&2 || exit
        else
            echo "$2 needs Python $1. Install it, or uv or micromamba to get it for you." >&2
            exit 2
        fi
        touch "$own/complete"
    fi
    find "$own" -path "*/bin/python$1" | head -n 1
}

finish_pants() { chmod +x "$1"/lib/python3.9/site-packages/pants/bin/native_client; }
finish_pex() {
    "$1/bin/python" -m pip download --quiet --require-hashes --no-deps \
        --requirement "$root/build-support/pex.lock" --dest "$1/wheels"
    "$1/bin/pex" --no-index --find-links "$1/wheels" pex --console-script pex --venv \
        --disable-cache --output-file "$1/pex.pex"
    echo "$(checksum "$1/pex.pex")|$(($(wc -c < "$1/pex.pex")))" > "$1/identity"
}
finish_checks() { :; }
finish_buildgrid() { :; }

# environment NAME [PYTHON_VERSION]: sets $installed to an environment with build-support/NAME.lock.
environment() {
    local lock=$root/build-support/$1.lock python
    installed=$launcher/$1-$(checksum "$lock" | cut -c1-16)
    [[ -e $installed/complete && -x $installed/bin/python ]] && return
    mkdir -p "$launcher"
    (
        # The lock ends with its holder, and the marker comes last, so a killed install is redone.
        flock 9 2> /dev/null || perl -e 'open(F, ">&=9"); flock(F, 2) or die'
        [[ -e $installed/complete && -x $installed/bin/python ]] && exit
        python=$(find_python "${2:-3.9}" "$1")
        echo "Installing $1 into $installed." >&2
        rm -rf "$installed"
        "$python" -m venv "$installed"
        "$installed/bin/python" -m pip install --quiet --disable-pip-version-check \
            --require-hashes --no-deps --requirement "$lock"
        "finish_$1" "$installed" > /dev/null
        touch "$installed/complete"
    ) 9> "$launcher/lock" >&2
}
