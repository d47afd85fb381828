#!/bin/sh
# Turns unpacked files into an installed Debian system. It runs in a container
# with no network, whose root holds the contents of /bootstrap/base/*.deb, and
# installs those packages and then /bootstrap/rest/*.deb.
set -eu
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8

mkdir -p /var/lib/dpkg /etc/dpkg/dpkg.cfg.d
touch /var/lib/dpkg/status

# An image needs no manuals, and no fsync while it is made.
cat >/etc/dpkg/dpkg.cfg.d/berth <<'END'
force-unsafe-io
path-exclude /usr/share/doc/*
path-include /usr/share/doc/*/copyright
path-exclude /usr/share/info/*
path-exclude /usr/share/locale/*/LC_MESSAGES/*
path-exclude /usr/share/man/*/*
END
rm -rf /usr/share/doc/* /usr/share/info/* /usr/share/locale/* /usr/share/man/*
mkdir -p /usr/share/man/man1

# Packages must not start their services.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d

# The base packages depend on each other in circles. Their scripts take awk,
# the system's users and its folders for granted, so those come first.
cd /bootstrap/base
ln -s mawk /usr/bin/awk
dpkg --force-depends --install base-passwd_*.deb
dpkg --force-depends --install base-files_*.deb
rm /usr/bin/awk
dpkg --force-depends --install mawk_*.deb
dpkg --force-depends --install dpkg_*.deb libc6_*.deb
dpkg --force-depends --skip-same-version --unpack ./*.deb
dpkg --configure --pending

# From here on apt can work out the order.
cd /bootstrap/rest
apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=false ./*.deb

# Debian's public mirrors, for images that build on this one.
. /etc/os-release
cat >/etc/apt/sources.list.d/debian.sources <<END
Types: deb
URIs: http://deb.debian.org/debian
Suites: $VERSION_CODENAME $VERSION_CODENAME-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg

Types: deb
URIs: http://deb.debian.org/debian-security
Suites: $VERSION_CODENAME-security
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END

cd /
rm -rf /bootstrap /var/cache/apt/*.bin /var/cache/debconf/*-old /var/lib/dpkg/*-old \
	/var/log/apt/* /var/log/*.log
