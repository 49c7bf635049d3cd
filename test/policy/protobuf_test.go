package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheCodecLinksProtobuf(t *testing.T) {
	all := dependencies(t)
	for pkg, deps := range all {
		links := slices.ContainsFunc(deps, func(dep string) bool { return strings.HasPrefix(dep, "google.golang.org/protobuf") })
		if links != (pkg == "./codec/protobuf" || pkg == "./test/contracts") {
			t.Errorf("%s links protobuf: %t", pkg, links)
		}
	}
	if len(all["./codec/protobuf"]) == 0 || len(all["./example"]) == 0 {
		t.Error("the codec or the shop was not found")
	}
}
