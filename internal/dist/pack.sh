#!/bin/sh
# Writes a release's tarball and its SHA256SUMS. It runs at the top of the source
# tree. The same programs and sources give the same bytes.
#
#   pack.sh BIN OUT   BIN has the two programs, which were built with $TAGS
#
# COMPRESSION is gzip's level.
set -eu
bin=$1 out=$2 go=${GO:-go}
umask 022

version=$("$bin/coordinator" --version | cut -d ' ' -f 2)
name=berth-$version-$($go env GOOS)-$($go env GOARCH)
time=${SOURCE_DATE_EPOCH:-$([ -e .git ] && git log -1 --format=%ct 2>/dev/null || echo 0)}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
top=$stage/$name
DESTDIR='' PREFIX=$top sh internal/dist/install.sh install "$bin" >/dev/null
cp -R LICENSE README.md docs "$top"
# The tarball has no sources, so a link to one becomes its text.
sed -i -E 's|\[([^]]*)\]\(\.\./[^)]*\)|\1|g' "$top"/docs/*.md
$go run ./internal/dist/notices -tags "${TAGS:-}" ./cmd/coordinator ./cmd/runner >"$top/THIRD_PARTY_NOTICES"

mkdir -p "$out"
tar --create --file "$stage/tar" --directory "$stage" --format=gnu --sort=name --mtime="@$time" \
	--owner=0 --group=0 --numeric-owner --mode='u=rwX,go=rX,a-s' "$name"
gzip --no-name "-${COMPRESSION:-6}" <"$stage/tar" >"$out/$name.tar.gz"
(cd "$out" && sha256sum "$name.tar.gz" >SHA256SUMS)
printf 'wrote %s\n' "$out/$name.tar.gz" "$out/SHA256SUMS"
