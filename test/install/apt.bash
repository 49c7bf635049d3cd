# shellcheck shell=bash
# What the scripts beside this one share.

apt_get() {
	local command=(apt-get -qq -o DPkg::Lock::Timeout=300)
	[ "$(id -u)" = 0 ] || command=(sudo "${command[@]}")
	"${command[@]}" "$@"
}

# server_home NAME prints where a server is unpacked. Servers refuse to run as root,
# and the user "nobody" may not reach this checkout.
server_home() {
	if [ "$(id -u)" = 0 ]; then echo "/var/cache/sagabus-test/$1"; else echo "$PWD/.cache/$1"; fi
}

# unpack_debs HOME PACKAGE... unpacks packages, and installs only their libraries.
# The folder appears whole or not at all.
unpack_debs() (
	home=$1
	shift
	umask 022
	mkdir -p "$(dirname "$home")" && cd "$(mktemp -d "$home.XXXXXX")" && chmod 755 . || exit
	# LLVM is large, and serves only PostgreSQL's query compiler, which is removed below.
	mapfile -t libraries < <(apt-cache depends "$@" | awk '$1 == "Depends:" && $2 ~ /^(lib|zlib|tzdata)/ && $2 !~ /llvm/ { print $2 }')
	apt_get install --no-install-recommends --no-upgrade "${libraries[@]}" || exit
	apt-get -qq download "$@" || exit
	for package in *.deb; do dpkg-deb --extract "$package" . || exit; done
	rm -f ./*.deb usr/lib/postgresql/*/lib/llvmjit.so
	mv "$PWD" "$home"
)
