// Package limits holds a rate and a cap on concurrency over all processes of a service.
//
// One row says who uses an allowance (state.go, store.go). Each process has one
// agent for it, which serves all its messages with one write at a time (agent.go,
// plan.go). A message takes a ticket there (gate.go, ticket.go). About two seconds' work
// waits in the processes, so that no queue's delay leaves the allowance unused. The
// rest waits in a line in the store, and is called back to the queue just before its
// turn (line.go). While there is a line, a notice in the queue watches over it, in case
// whoever should call has died (notice.go). waiting.go shows the lines to operators.
package limits

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

const longestPer = 366 * 24 * time.Hour

// Limit is handlers.Limit. The zero value limits nothing.
type Limit struct {
	Name       string
	Rate       int
	Per        time.Duration
	Concurrent int
}

// Normal returns the limit with its name as it is compared and stored.
func (l Limit) Normal() Limit {
	l.Name = strings.ToLower(strings.TrimSpace(l.Name))
	return l
}

// Check reports a limit that makes no sense.
func (l Limit) Check() error {
	var problem string
	switch {
	case l.Name == "":
		return errors.New("a limit has no Name: give it one, by which all processes know it")
	case l.Rate < 0 || l.Concurrent < 0:
		problem = "a negative Rate or Concurrent: use 0 for none"
	case l.Rate == 0 && l.Per != 0:
		problem = "a Per and no Rate: set both or neither"
	case l.Rate == 0 && l.Concurrent == 0:
		problem = "nothing to limit: set Rate and Per, or Concurrent"
	case l.Rate > 0 && (l.Per < time.Millisecond || l.Per > longestPer):
		problem = fmt.Sprintf("a Rate with a Per of %v: set Per to between a millisecond and a year, such as time.Second", l.Per)
	default:
		return names.Text("a limit's Name", l.Name)
	}
	return fmt.Errorf("the limit %.80q has %s", l.Name, problem)
}

// String describes what the limit allows.
func (l Limit) String() string {
	var parts []string
	if l.Rate > 0 {
		parts = append(parts, fmt.Sprintf("%d per %v", l.Rate, l.Per))
	}
	if l.Concurrent > 0 {
		parts = append(parts, fmt.Sprintf("%d at once", l.Concurrent))
	}
	return strings.Join(parts, " and ")
}

// window is how long a start counts. It is a little longer than Per, since machines'
// clocks differ and a handler's call takes a moment to reach what the limit protects.
func (l Limit) window() time.Duration { return l.Per + min(l.Per*3/100, time.Second) }

// Allowance names what one limit allows to all messages, or to those of one key.
type Allowance string

// noKey stands for the key of a limit that has none.
const noKey = "all"

// Whole returns the allowance that all messages share.
func (l Limit) Whole() Allowance { return Allowance(ledger.Key(ledger.Escape(l.Name), noKey)) }

// For returns the allowance of a key.
func (l Limit) For(key string) Allowance {
	return Allowance(ledger.Key(ledger.Escape(l.Name), envelope.Derive(key)))
}

// isValid is for an allowance that a message names.
func (a Allowance) isValid() bool {
	const longest = 200
	return len(a) <= longest && ledger.IsKey(string(a)) && strings.Count(string(a), ":") == 1
}

func (a Allowance) parts() (limit string, isKeyed bool) {
	limit, key, _ := strings.Cut(string(a), ":")
	return limit, key != noKey
}
