# shellcheck shell=bash
# Unpacks Debian's PostgreSQL and PgBouncer, and installs only their libraries.
# Installing the packages would start system services. To test another version,
# set SAGABUS_TEST_POSTGRES to its postgres program, which must have initdb beside it.
source test/install/apt.bash
if [ -z "${SAGABUS_TEST_POSTGRES-}" ] || [ -z "${SAGABUS_TEST_PGBOUNCER-}" ]; then
	postgres_home=$(server_home postgres)
	if [ ! -d "$postgres_home" ]; then
		apt_get update
		unpack_debs "$postgres_home" pgbouncer "$(apt-cache depends postgresql | awk '$1 == "Depends:" { print $2; exit }')"
	fi
	: "${SAGABUS_TEST_POSTGRES:=$(echo "$postgres_home"/usr/lib/postgresql/*/bin/postgres)}"
	: "${SAGABUS_TEST_PGBOUNCER:=$postgres_home/usr/sbin/pgbouncer}"
fi
export SAGABUS_TEST_POSTGRES SAGABUS_TEST_PGBOUNCER
