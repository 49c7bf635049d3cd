# shellcheck shell=bash
# Debian's redis-tools holds the server, which takes its role from the name it
# is called by. The redis-server package would add only a system service.
source test/install/apt.bash
if [ -z "${SAGABUS_TEST_REDIS-}" ] && ! SAGABUS_TEST_REDIS=$(command -v redis-server); then
	if [ ! -x /usr/bin/redis-check-rdb ]; then
		apt_get update
		apt_get install --no-install-recommends redis-tools
	fi
	SAGABUS_TEST_REDIS=$PWD/.cache/redis-server
	ln -sf /usr/bin/redis-check-rdb "$SAGABUS_TEST_REDIS"
fi
export SAGABUS_TEST_REDIS
