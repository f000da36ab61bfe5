# Writes the Release and Packages files of one source: `sh apt-index.sh DEBS RELEASE ID OUT`.
# packages/step_folder.py fills DEBS. A source with no locked file gets a Release that lists nothing.
set -eu
debs=$1 suite=$2 id=$3 out=$4 is_flat=
case $suite in "" | */) suite=flat is_flat=1 ;; esac
[ ! -e "$out/Release" ] || exit 0
mkdir -p "$out"
native=$(dpkg --print-architecture)
architectures=$(echo $native $(dpkg --print-foreign-architectures))

: > "$out/indexes"
while read -r its_suite component sha256 size; do
    [ "${its_suite%"@$id"}" = "$suite" ] || continue
    [ "${is_flat:+-}" = "${component%%[!-]*}" ] || continue
    # apt reads each package's own Architecture field, whichever index it is in.
    index=$component/binary-$native/Packages
    [ -z "$is_flat" ] || index=Packages
    if [ ! -e "$out/$index" ]; then
        mkdir -p "$(dirname "$out/$index")"
        echo "$index" >> "$out/indexes"
    fi
    dpkg-deb --field "$debs/$sha256.deb" >> "$out/$index"
    printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' "$sha256" "$size" "$sha256" >> "$out/$index"
done < "$debs/files"
if [ ! -s "$out/indexes" ]; then
    : > "$out/Packages"
    echo Packages > "$out/indexes"
fi

{
    if [ -e "$debs/releases/$suite@$id.fields" ]; then
        cat "$debs/releases/$suite@$id.fields"
    elif [ -e "$debs/releases/$suite.fields" ]; then
        cat "$debs/releases/$suite.fields"
    elif [ -z "$is_flat" ]; then
        echo "Suite: $suite"
    fi
    echo "Date: Sat, 01 Jan 2000 00:00:00 UTC"
    echo "Architectures: $architectures"
    echo "SHA256:"
    while read -r index; do
        echo " $(sha256sum < "$out/$index" | cut -d ' ' -f 1) $(wc -c < "$out/$index") $index"
    done < "$out/indexes"
} > "$out/Release.new"
mv "$out/Release.new" "$out/Release"
