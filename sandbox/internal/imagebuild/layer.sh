#!/bin/sh
# Installs /berth-packages/*.deb in a container with no network. The folder has
# no packages if the image had them all.
set -eu
export PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin" DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8

set -- /berth-packages/*.deb
if [ -e "$1" ]; then
	apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=false "$@"
fi

rm -rf /berth-packages /var/cache/apt/*.bin /var/cache/debconf/*-old /var/lib/dpkg/*-old \
	/var/log/apt/* /var/log/*.log
