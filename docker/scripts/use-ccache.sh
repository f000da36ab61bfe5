# Sourced by a step that compiles C, C++ or HIP, and has the cache mount `ccache` at /ccache.
# A hit must give the bytes of a fresh compile, so none of ccache's sloppy modes is on.
mkdir -p /tmp/use-ccache

# ccache hashes the compiler's driver, but not the assembler, linker and device libraries behind it.
{
    dpkg-query --show 'binutils*' 'cpp*' 'g++*' 'gcc*' '*clang*' '*llvm*' 'lld*' 'rocm-device-libs*'
    find -L /opt/rocm/amdgcn /opt/rocm/lib/llvm/amdgcn /opt/rocm/lib/llvm/lib/clang -name '*.bc' \
        -exec sha256sum {} +
} 2> /dev/null | sort > /tmp/use-ccache/toolchain || true

cat > /tmp/use-ccache/launch <<'LAUNCH'
#!/bin/sh
# These reach ccache by themselves.
case $1 in */hipcc | /usr/lib/ccache/* | /tmp/use-ccache/*) exec "$@" ;; esac

is_hip='' compiles='' device_only='' has_output='' identity=$PWD previous=''
for word; do
    case $word in
        hip | -xhip | *.hip | --offload-arch=*) is_hip=1 ;;
        -c) compiles=1 ;;
        -E | -M | -MM | -S | -cuid=* | -fuse-cuid=*) exec "$@" ;;
        --cuda-device-only | --offload-device-only) device_only=1 ;;
        # ccache finds the headers in the preprocessor's output, which this flag can compress.
        --offload-compress) export CCACHE_NODIRECT=1 ;;
    esac
    if [ "$previous" = -o ]; then has_output=1; else identity="$identity $word"; fi
    previous=$word
done
if [ "$is_hip" ] && [ "$has_output" ] && [ "$compiles$device_only" ]; then
    # `hipcc --genco` gives no -c, so ccache would take it for a link. And clang would hash the
    # output's path into a symbol, where ccache gives one result for all paths.
    set -- "$@" -c "-cuid=$(printf %s "$identity" | sha256sum | cut -c-16)"
elif [ "$is_hip" ]; then
    exec "$@"
fi
exec ccache "$@"
LAUNCH
chmod 755 /tmp/use-ccache/launch

# hipcc takes no launcher. So it is sent to a folder of links to its LLVM, in which clang is a script.
clang_folder=$(PATH="$PATH:/opt/rocm/bin" hipconfig --hipclangpath 2> /dev/null) || clang_folder=''
if [ -d "$clang_folder" ]; then
    export HIP_CLANG_PATH=/tmp/use-ccache/llvm/bin
    mkdir -p "$HIP_CLANG_PATH"
    ln -s "$clang_folder"/* "$HIP_CLANG_PATH/"
    find "$clang_folder/.." -mindepth 1 -maxdepth 1 ! -name bin -exec ln -s {} "$HIP_CLANG_PATH/.." ';'
    for clang in $(ls "$clang_folder" | grep -E '^(amd)?clang(\+\+)?(-[0-9]+)?$'); do
        rm "$HIP_CLANG_PATH/$clang"
        printf '#!/bin/sh\nexec /tmp/use-ccache/launch "%s" "$@"\n' "$clang_folder/$clang" \
            > "$HIP_CLANG_PATH/$clang"
        chmod 755 "$HIP_CLANG_PATH/$clang"
    done
fi

export CCACHE_DIR=/ccache CCACHE_COMPILERCHECK=content CCACHE_EXTRAFILES=/tmp/use-ccache/toolchain
export CMAKE_C_COMPILER_LAUNCHER=/tmp/use-ccache/launch
export CMAKE_CXX_COMPILER_LAUNCHER=/tmp/use-ccache/launch
export CMAKE_HIP_COMPILER_LAUNCHER=/tmp/use-ccache/launch
export PATH="/usr/lib/ccache:$PATH"
