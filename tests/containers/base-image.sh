#!/bin/sh
# Makes a base image without a registry, from Debian's packages. Needs root and debootstrap.
set -eu
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root"
# So that the build trusts the package mirrors that this machine trusts.
certificates=/etc/ssl/certs/ca-certificates.crt
cp "$certificates" "$root$certificates"
chmod 755 "$root"
tar -C "$root" -c . | docker import --change "ENV SSL_CERT_FILE=$certificates PIP_CERT=$certificates" \
    --change "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" - "$1"
