package topics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

func TestARuleIsParsedOnceForEachChange(t *testing.T) {
	e := &envelope.Envelope{Headers: map[string]string{"Region": "eu"}}
	s := Subscription{Types: []string{AnyType}, Rules: make([]Rule, 1)}
	for wantCopies, region := range []string{"us", "eu"} {
		s.Rules[0].Filter = fmt.Sprintf("Region = '%s' OR %s FALSE", region, strings.Repeat("Region = 'x' OR ", 100))
		allocations := testing.AllocsPerRun(10, func() {
			if copies, err := s.Copies(e); err != nil || len(copies) != wantCopies {
				t.Errorf("%s: got %d copies, %v", region, len(copies), err)
			}
		})
		if allocations > 50 {
			t.Errorf("a publish took %v allocations, as if the rule was parsed again", allocations)
		}
	}
}

func TestTheRuleCacheIsBounded(t *testing.T) {
	cache, held := ruleCache{rules: map[Rule]*compiledRule{}}, 0
	for i := range 1000 {
		cache.get(Rule{Filter: fmt.Sprintf("Region = '%04000d'", i)})
	}
	for rule := range cache.rules {
		held += rule.size()
	}
	if held > maxCachedBytes || held < maxCachedBytes/2 {
		t.Errorf("the cache holds %d bytes", held)
	}
}
