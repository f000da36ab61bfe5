# Runs in place of the failed command, and copies what that saw: its variables and its mounts.
own=/.pinwheel-shell
export -p > "$own/variables"
echo "pinwheel-user $(id -u):$(id -g)"
mkdir "$own/mounts"
number=0
while read -r _ _ _ _ escaped _; do
    # The kernel writes a blank as \040.
    target=$(printf "$(printf %s "$escaped" | sed 's/%/%%/g')")
    case $target in
        / | /dev | /dev/* | /proc | /proc/* | /sys | /sys/* | /etc/hosts | /etc/resolv.conf) continue ;;
    esac
    number=$((number + 1))
    cp -a "$target" "$own/mounts/$number"
    printf '%s %s\n' "$number" "$target" >> "$own/targets"
done < /proc/self/mountinfo
