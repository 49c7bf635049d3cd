package policy

import (
	"slices"
	"testing"
)

func TestSchedulesNeedNoZoneFiles(t *testing.T) {
	all := dependencies(t)
	for _, pkg := range []string{"./handlers", "./admin"} {
		if !slices.Contains(all[pkg], "time/tzdata") {
			t.Errorf("%s does not link time/tzdata", pkg)
		}
	}
}
