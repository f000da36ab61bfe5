# Runs as root, and puts each copy of capture.sh where its mount was.
set -e
from=/dev/pinwheel-shell own=/.pinwheel-shell
mkdir -m 777 "$own"
cd "$from"
cp -a enter.sh greeting history step variables "$own/"
while read -r number target; do
    rm -rf "$target"
    mkdir -p "$(dirname "$target")"
    cp -a "mounts/$number" "$target"
done < targets
