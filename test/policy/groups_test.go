package policy

import (
	"slices"
	"strings"
	"testing"
)

// groups lists the folders of internal/ from the bottom up.
var groups = []string{"driver", "interop", "message", "store", "send", "run", "ops"}

// groupOf returns -1 for a package that is in none.
func groupOf(pkg string) int {
	return slices.IndexFunc(groups, func(group string) bool { return strings.HasPrefix(pkg, "./internal/"+group+"/") })
}

// It looks at all that a package links, so a public package is no way around it.
func TestInternalPackagesLinkNoGroupAboveTheirOwn(t *testing.T) {
	members := map[int]int{}
	for pkg, deps := range dependencies(t) {
		if !strings.HasPrefix(pkg, "./internal/") {
			continue
		}
		group := groupOf(pkg)
		if members[group]++; group < 0 {
			t.Errorf("%s is in no group: move it into one of %v", pkg, groups)
			continue
		}
		for _, dep := range deps {
			if groupOf(dep) > group {
				t.Errorf("%s links %s, which lies above it", pkg, dep)
			}
		}
	}
	for i, group := range groups {
		if members[i] == 0 {
			t.Errorf("internal/%s has no package", group)
		}
	}
}

func TestTheMessageGroupDoesNoIO(t *testing.T) {
	doesIO := []string{"os", "os/exec", "io/fs", "net", "net/http", "database/sql", "syscall", "./transport", "./persistence", "./claimcheck"}
	imports := list(t, `{{join .Imports " "}}`, "./internal/...")
	for pkg, deps := range dependencies(t) {
		if !strings.HasPrefix(pkg, "./internal/message/") {
			continue
		}
		// Even fmt links os, so only the imports of this module's own packages count.
		for _, own := range append(deps, pkg) {
			for _, imported := range imports[own] {
				if slices.Contains(doesIO, imported) {
					t.Errorf("%s must do no I/O, but %s imports %s", pkg, own, imported)
				}
			}
		}
	}
}
