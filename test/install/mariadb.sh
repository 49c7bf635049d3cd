# shellcheck shell=bash
# Unpacks Debian's MariaDB server, and installs only its libraries. Installing
# the package would bring a system service. To test another version, set
# SAGABUS_TEST_MARIADB to its mariadbd program.
if [ -z "${SAGABUS_TEST_MARIADB-}" ]; then
	if [ "$(id -u)" = 0 ]; then
		mariadb_home=/var/cache/sagabus-test/mariadb mariadb_apt=(apt-get)
	else
		mariadb_home=$PWD/.cache/mariadb mariadb_apt=(sudo apt-get)
	fi
	if [ ! -d "$mariadb_home" ]; then
		(
			umask 022
			mkdir -p "$(dirname "$mariadb_home")" && cd "$(mktemp -d "$mariadb_home.XXXXXX")" && chmod 755 . || exit
			mariadb_apt+=(-qq -o DPkg::Lock::Timeout=300)
			"${mariadb_apt[@]}" update || exit
			mapfile -t libraries < <(apt-cache depends mariadb-server-core | awk '$1 == "Depends:" && $2 ~ /^(lib|zlib)/ { print $2 }')
			"${mariadb_apt[@]}" install --no-install-recommends --no-upgrade "${libraries[@]}" || exit
			apt-get -qq download mariadb-server-core || exit
			dpkg-deb --extract mariadb-server-core*.deb . && rm ./*.deb || exit
			mv "$PWD" "$mariadb_home"
		)
	fi
	SAGABUS_TEST_MARIADB=$mariadb_home/usr/sbin/mariadbd
fi
export SAGABUS_TEST_MARIADB
