# shellcheck shell=bash
# Hash-locked Python 3.9 environments in the cache folder. The caller sets $root.

launcher=${PINWHEEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pinwheel}/launcher

checksum() { { sha256sum 2> /dev/null || shasum -a 256; } < "$1" | cut -d' ' -f1; }

is_python39() { "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 9))' 2> /dev/null; }

python39() {
    local python installer
    for python in python3.9 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.9*/bin/python3.9; do
        is_python39 "$python" && { echo "$python"; return; }
    done
    if [[ ! -e $launcher/python/complete ]]; then
        echo "Installing Python 3.9, which Pants 2.17 needs." >&2
        rm -rf "$launcher/python"
        if installer=$(type -P micromamba || type -P mamba || type -P conda); then
            "$installer" create --yes --quiet --prefix "$launcher/python" --override-channels \
                --channel conda-forge python=3.9 >&2 || exit
        elif type -P uv > /dev/null; then
            uv python install --no-bin --install-dir "$launcher/python" 3.9 >&2 || exit
        else
            echo "Pants 2.17 needs Python 3.9. Install it, or uv or micromamba to get it for you." >&2
            exit 2
        fi
        touch "$launcher/python/complete"
    fi
    find "$launcher/python" -path '*/bin/python3.9' | head -n 1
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

# environment NAME: sets $installed to an environment with build-support/NAME.lock.
environment() {
    local lock=$root/build-support/$1.lock python
    installed=$launcher/$1-$(checksum "$lock" | cut -c1-16)
    [[ -e $installed/complete && -x $installed/bin/python ]] && return
    mkdir -p "$launcher"
    (
        # The lock ends with its holder, and the marker comes last, so a killed install is redone.
        flock 9 2> /dev/null || perl -e 'open(F, ">&=9"); flock(F, 2) or die'
        [[ -e $installed/complete && -x $installed/bin/python ]] && exit
        python=$(python39)
        echo "Installing $1 into $installed." >&2
        rm -rf "$installed"
        "$python" -m venv "$installed"
        "$installed/bin/python" -m pip install --quiet --disable-pip-version-check \
            --require-hashes --no-deps --requirement "$lock"
        "finish_$1" "$installed" > /dev/null
        touch "$installed/complete"
    ) 9> "$launcher/lock" >&2
}
