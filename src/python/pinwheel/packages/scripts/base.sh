#!/bin/sh
# Turns the unpacked files of Debian's essential packages into an installed system.
# It runs inside those files, so the host needs no dpkg. The packages are in this script's folder.
set -eu
cd "$(dirname "$0")"
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true LC_ALL=C.UTF-8
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
SOURCE_DATE_EPOCH=$(cat date)
export SOURCE_DATE_EPOCH

: > /var/lib/dpkg/status
: > /var/lib/dpkg/available
# Installing mawk makes this link, and scripts need it before that.
ln -s mawk /usr/bin/awk
# These give the users and folders that all others count on.
for name in base-passwd base-files dpkg libc6 perl-base; do
    dpkg --install --force-depends "$name"_*.deb
done
rm /usr/bin/awk
for name in mawk debconf; do
    dpkg --install --force-depends "$name"_*.deb
done
dpkg --unpack --force-depends ./*.deb
dpkg --configure --pending --force-configure-any --force-depends
dpkg --audit

dpkg --print-architecture > /var/lib/dpkg/arch
cp sources.list /etc/apt/sources.list
echo '# UNCONFIGURED FSTAB FOR BASE SYSTEM' > /etc/fstab
# What is left would differ from run to run, or is of no use.
rm -f /var/log/dpkg.log /var/log/alternatives.log /var/cache/ldconfig/aux-cache
rm -f /var/lib/dpkg/*-old /var/cache/debconf/*-old /etc/machine-id
