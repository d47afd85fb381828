#!/bin/sh
# Makes the cluster's keys in .env and its certificates in tls/, unless they exist.
# The arguments are further names for the NATS servers, such as DNS:nats.example.com
# or IP:10.0.0.5.
set -eu
cd "$(dirname "$0")"
umask 077

if [ ! -e .env ]; then
	# NATS would read a password that starts with a digit as a number.
	password=p$(openssl rand -hex 24)
	admin=$(openssl rand -hex 32)
	secret=$(openssl rand -hex 32)
	printf 'NATS_PASSWORD=%s\nBERTH_ADMIN_KEY=%s\nBERTH_SECRET_KEY=%s\n' "$password" "$admin" "$secret" >.env
fi

certify() {
	name=$1
	shift
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 \
		-subj "/CN=berth-$name" -keyout "tls/$name.key" -out "tls/$name.pem" "$@"
}

mkdir -p tls
[ -e tls/ca.pem ] || certify ca
chmod 644 tls/ca.pem
if [ ! -e tls/server.pem ]; then
	names=DNS:nats-1,DNS:nats-2,DNS:nats-3,DNS:localhost,IP:127.0.0.1
	for name; do names=$names,$name; done
	certify server -CA tls/ca.pem -CAkey tls/ca.key -addext "subjectAltName=$names" \
		-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
elif [ $# -gt 0 ]; then
	echo "setup.sh: tls/server.pem exists: remove it to give the servers other names" >&2
	exit 2
fi
