package topics

import (
	"sync"

	"github.com/sagabus/sagabus/internal/send/filter"
)

// compiledRule is a rule that has been parsed. Its action is nil if it has none.
type compiledRule struct {
	filter *filter.Filter
	action *filter.Action
	err    error
}

// maxCachedBytes bounds the text of the cached rules. It holds about ten thousand usual ones.
const maxCachedBytes = 2 << 20

// ruleCache is keyed by a rule's text, so it cannot hold a stale one.
type ruleCache struct {
	mu    sync.Mutex
	rules map[Rule]*compiledRule
	bytes int
}

var compiledRules = ruleCache{rules: map[Rule]*compiledRule{}}

func (r Rule) size() int { return len(r.Filter) + len(r.Action) + 128 }

func (c *ruleCache) get(r Rule) *compiledRule {
	c.mu.Lock()
	defer c.mu.Unlock()
	if compiled := c.rules[r]; compiled != nil {
		return compiled
	}
	compiled := &compiledRule{}
	if compiled.filter, compiled.err = filter.Parse(r.Filter); compiled.err == nil && r.Action != "" {
		compiled.action, compiled.err = filter.ParseAction(r.Action)
	}
	// Each publish reads a topic's rules in the same order, so dropping the oldest would
	// always drop the next one needed. The map's order is random.
	for other := range c.rules {
		if c.bytes+r.size() <= maxCachedBytes {
			break
		}
		c.bytes -= other.size()
		delete(c.rules, other)
	}
	c.rules[r], c.bytes = compiled, c.bytes+r.size()
	return compiled
}
