//go:build linux

package crash

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/admin"
)

// lastRelease is the commit from which a rolling upgrade starts.
const lastRelease = "6528b25"

// sharedSources make the release's worker, together with testdata/release_test.go.
var sharedSources = strings.Fields("bank books feature groups jobs journal requests sessions teller topics transfers wait worker")

// buildRelease returns the worker of the last release, or "" if the repository lacks its
// commit. It takes this module's dependencies, which are compiled already.
func buildRelease(t *testing.T) string {
	const root = "../.."
	run := func(dir, program string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return strings.TrimSpace(string(out)), err
	}
	dir := t.TempDir()
	if _, err := run(root, "git", "archive", "-o", filepath.Join(dir, "release.tar"), lastRelease); err != nil {
		if isShallow, _ := run(root, "git", "rev-parse", "--is-shallow-repository"); os.Getenv("CI") == "true" && isShallow == "false" {
			t.Fatal(err)
		}
		t.Logf("the rolling upgrade is skipped, because this checkout lacks the commit %s: run git fetch --unshallow", lastRelease)
		return ""
	}
	_, err := run(dir, "tar", "-xf", "release.tar", "--exclude=test/crash/*.go")
	must(t, err)
	copies := map[string]string{root + "/go.mod": ".", root + "/go.sum": ".", "testdata/release_test.go": "test/crash"}
	for _, name := range sharedSources {
		copies[name+"_test.go"] = "test/crash"
	}
	for from, to := range copies {
		content, err := os.ReadFile(from)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, to, filepath.Base(from)), content, 0o600))
	}
	_, err = run(dir, "go", "test", "-c", "-trimpath", "-vet=off", "-ldflags=-s -w", "-o", "worker", "./test/crash")
	must(t, err)
	return filepath.Join(dir, "worker")
}

// upgrade replaces the release's workers one by one, and then turns encryption on as its
// guide says. It returns how many random faults it has inflicted meanwhile.
func (c *campaign) upgrade() (inflicted int) {
	share := max(c.faults/12, 2)
	c.require("orders for the release", func() bool { return c.journal.count(accepted) >= len(ofTheRelease) })
	for seat := range fleetSize {
		c.inflictAtRandom(share, nil)
		c.fleet.change(func() { c.fleet.programs[seat] = thisBuild })
		c.restart(seat)
		c.journal.add(upgraded)
	}
	c.fleet.change(func() { c.fleet.settings.Keys, c.fleet.settings.HasTicks = keys, true })
	for seat := range fleetSize {
		c.restart(seat)
	}
	c.teller.calls.Go(c.reseal)
	return fleetSize * share
}

// restart gives a worker a moment to stop, as a deploy would, and waits for the next in its seat.
func (c *campaign) restart(seat int) {
	p := c.fleet.at(seat)
	p.tell(stop)
	if !c.await(2*time.Second, func() bool { return isClosed(p.exited) }) {
		p.kill()
	}
	c.running(seat)
}

func (c *campaign) reseal() {
	c.teller.insist("a reseal", func(context.Context) error {
		_, err := admin.New(c.direct).Reseal(c.Context()) // it may take longer than a call
		return err
	})
	c.journal.add(resealed)
}
