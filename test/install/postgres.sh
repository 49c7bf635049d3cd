# shellcheck shell=bash
# Unpacks Debian's PostgreSQL and PgBouncer, and installs only their libraries.
# Installing the packages would start system services. To test another version,
# set SAGABUS_TEST_POSTGRES to its postgres program, which must have initdb beside it.
if [ -z "${SAGABUS_TEST_POSTGRES-}" ] || [ -z "${SAGABUS_TEST_PGBOUNCER-}" ]; then
	# Both refuse to run as root, and the user "nobody" may not reach this checkout.
	if [ "$(id -u)" = 0 ]; then
		postgres_home=/var/cache/sagabus-test/postgres postgres_apt=(apt-get)
	else
		postgres_home=$PWD/.cache/postgres postgres_apt=(sudo apt-get)
	fi
	if [ ! -d "$postgres_home" ]; then
		(
			umask 022
			mkdir -p "$(dirname "$postgres_home")" && cd "$(mktemp -d "$postgres_home.XXXXXX")" && chmod 755 . || exit
			postgres_apt+=(-qq -o DPkg::Lock::Timeout=300)
			"${postgres_apt[@]}" update || exit
			packages=(pgbouncer "$(apt-cache depends postgresql | awk '$1 == "Depends:" { print $2; exit }')")
			# LLVM is large, and serves only the query compiler, which is removed below.
			mapfile -t libraries < <(apt-cache depends "${packages[@]}" | awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /llvm/ { print $2 }')
			"${postgres_apt[@]}" install --no-install-recommends --no-upgrade tzdata "${libraries[@]}" || exit
			apt-get -qq download "${packages[@]}" || exit
			for package in *.deb; do dpkg-deb --extract "$package" . || exit; done
			rm -f ./*.deb usr/lib/postgresql/*/lib/llvmjit.so
			mv "$PWD" "$postgres_home"
		)
	fi
	: "${SAGABUS_TEST_POSTGRES:=$(echo "$postgres_home"/usr/lib/postgresql/*/bin/postgres)}"
	: "${SAGABUS_TEST_PGBOUNCER:=$postgres_home/usr/sbin/pgbouncer}"
fi
export SAGABUS_TEST_POSTGRES SAGABUS_TEST_PGBOUNCER
