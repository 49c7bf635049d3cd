package acceptance

import (
	"regexp"
	"slices"
	"testing"

	"github.com/sagabus/sagabus/test/internal/rig"
)

// A few scenarios for each thing that the drivers do: sagas, blobs, sessions,
// topics, jobs, leases and temporary queues.
func TestVariants(t *testing.T) {
	chosen := regexp.MustCompile(`compensat|large bod|session.*order|subscriber|job.*result|renew|request.*reply`)
	part := slices.DeleteFunc(slices.Clone(table), func(s rig.Scenario) bool { return !chosen.MatchString(s.Name) })
	if len(part) < 7 {
		t.Fatalf("only %d scenarios are chosen", len(part))
	}
	rig.RunOnVariants(t, part)
}
