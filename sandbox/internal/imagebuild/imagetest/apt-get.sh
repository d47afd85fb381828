#!/bin/sh
# Stands in for apt-get and its mirrors. Installing adds names to /installed.
[ "$1" = install ] || exit 0
for arg; do
	case $arg in
	install | -* | *=*) ;;
	unknown)
		echo "E: Unable to locate package $arg" >&2
		exit 100
		;;
	endless)
		while echo "Setting up $arg"; do sleep 0.01; done
		;;
	*) echo "$arg" >>/installed ;;
	esac
done
