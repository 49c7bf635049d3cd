# shellcheck shell=bash
# Finds or installs the browser that the dashboard is tested in.
source test/install/apt.bash
if [ -z "${SAGABUS_TEST_CHROMIUM-}" ] && ! SAGABUS_TEST_CHROMIUM=$(command -v chromium); then
	apt_get update
	apt_get install --no-install-recommends chromium fonts-dejavu-core
	SAGABUS_TEST_CHROMIUM=$(command -v chromium)
fi
export SAGABUS_TEST_CHROMIUM
