# shellcheck shell=bash
# Unpacks Debian's MariaDB server, and installs only its libraries. Installing
# the package would bring a system service. To test another version, set
# SAGABUS_TEST_MARIADB to its mariadbd program.
source test/install/apt.bash
if [ -z "${SAGABUS_TEST_MARIADB-}" ]; then
	mariadb_home=$(server_home mariadb)
	if [ ! -d "$mariadb_home" ]; then
		apt_get update
		unpack_debs "$mariadb_home" mariadb-server-core
	fi
	SAGABUS_TEST_MARIADB=$mariadb_home/usr/sbin/mariadbd
fi
export SAGABUS_TEST_MARIADB
