package main

import (
	"runtime"
	"testing"
)

func TestTheVersionNeedsNoBackEnd(t *testing.T) {
	dir := t.TempDir()
	says(t, dir, 0, "version", "sagabus "+buildVersion()+" ("+runtime.Version())
	says(t, dir, 0, "version --json", `"version": "`+buildVersion()+`"`)
	says(t, dir, 0, "--version", buildVersion())
}
