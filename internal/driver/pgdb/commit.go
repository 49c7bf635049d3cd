package pgdb

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Change is one caller's part of a shared transaction. If a condition of its Ops
// fails, none of it happens.
type Change struct {
	Partition persistence.Partition
	Ops       []persistence.Op
	Messages  []transport.Message
	Leases    []LeaseChange
	// Volatile spares the wait for the disk. A crash of the server may undo the change.
	Volatile bool

	paths   []string
	outcome Outcome
}

// LeaseChange acts on a message if its receipt is still the current one.
type LeaseChange struct {
	Held
	Action LeaseAction
	// Delay is the length of a renewal or the delay of a requeue.
	Delay time.Duration
	// Body, unless nil, replaces that of a requeued message.
	Body []byte
}

// Held is the key of a message's row, and the receipt of a lease on it.
type Held struct {
	Queue       string
	DueAt       time.Time
	ID, Receipt int64
}

// LeaseAction is what becomes of a leased message.
type LeaseAction string

// The actions on a lease, as the schema names them.
const (
	Ack     LeaseAction = "ack"
	Renew   LeaseAction = "renew"
	Requeue LeaseAction = "requeue"
)

// Outcome is what became of a change that was committed.
type Outcome struct {
	// Versions are those of the operations' rows.
	Versions []persistence.Version
	// Unsent are the positions of the messages whose queue had to exist and did not,
	// and Lost those of the leases that were no longer held.
	Unsent, Lost []int

	conflict *persistence.ConflictError
}

var rowActions = map[persistence.Action]string{
	persistence.Insert: "insert", persistence.Update: "update", persistence.Put: "put", persistence.Delete: "delete",
}

// Commit applies a change together with those of concurrent callers. A failed
// condition is a [*persistence.ConflictError].
func (db *database) Commit(ctx context.Context, c Change) (Outcome, error) {
	// The change can outlive a cancelled call, so it takes copies of the caller's bytes.
	bytes := 0
	own := func(b []byte) []byte {
		bytes += len(b) + 100
		return append([]byte{}, b...)
	}
	c.Ops, c.Messages, c.Leases = slices.Clone(c.Ops), slices.Clone(c.Messages), slices.Clone(c.Leases)
	for i, op := range c.Ops {
		path := pathOf(c.Partition, op.Key)
		if rowActions[op.Action] == "" || slices.Contains(c.paths, path) {
			return Outcome{}, fmt.Errorf("a write has an unknown action or two operations on the row %q", op.Key)
		}
		c.Ops[i].Value, c.paths = own(op.Value), append(c.paths, path)
	}
	for i, m := range c.Messages {
		c.Messages[i].Body = own(m.Body)
	}
	for i, l := range c.Leases {
		if l.Body != nil {
			c.Leases[i].Body = own(l.Body)
		}
	}
	lane := &db.durable
	if c.Volatile {
		lane = &db.volatile
	}
	if err := lane.do(ctx, &c, bytes, c.paths); err != nil {
		return Outcome{}, err
	}
	if c.outcome.conflict != nil {
		return Outcome{}, c.outcome.conflict
	}
	return c.outcome, nil
}

// part is an operation, a message or a lease of a batch: the position of its
// change, and its position in that.
type part struct{ caller, index int }

func partsOf(changes []*Change, count func(*Change) int) (parts []part) {
	for caller, c := range changes {
		for index := range count(c) {
			parts = append(parts, part{caller, index})
		}
	}
	return parts
}

func column[T any](parts []part, value func(part) T) []T {
	values := make([]T, len(parts))
	for i, p := range parts {
		values[i] = value(p)
	}
	return values
}

const (
	applyChanges = `SELECT * FROM {schema}.apply_changes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)`
	// maxRaces bounds how often a batch is repeated because another process inserted
	// one of its rows first. Each repeat sees that row.
	maxRaces = 10
)

func (db *database) apply(changes []*Change, isDurable bool) (err error) {
	rows := partsOf(changes, func(c *Change) int { return len(c.Ops) })
	sends := partsOf(changes, func(c *Change) int { return len(c.Messages) })
	leases := partsOf(changes, func(c *Change) int { return len(c.Leases) })
	caller := func(p part) int32 { return int32(p.caller) }
	path := func(p part) string { return changes[p.caller].paths[p.index] }
	op := func(p part) *persistence.Op { return &changes[p.caller].Ops[p.index] }
	message := func(p part) *transport.Message { return &changes[p.caller].Messages[p.index] }
	lease := func(p part) *LeaseChange { return &changes[p.caller].Leases[p.index] }
	slices.SortFunc(rows, func(a, b part) int { return strings.Compare(path(a), path(b)) })
	slices.SortFunc(leases, func(a, b part) int { return cmp.Compare(lease(a).ID, lease(b).ID) })

	// A counter would go back after a restore or a failover, and versions would return.
	stamp := rand.Int64()
	args := []any{
		isDurable, stamp,

		column(rows, caller),
		column(rows, func(p part) string { return actionOf(op(p)) }),
		column(rows, func(p part) []byte { return []byte(path(p)) }),
		column(rows, func(p part) int64 { return stampOf(op(p).Version) }),
		column(rows, func(p part) []byte { return op(p).Value }),

		column(sends, caller),
		column(sends, func(p part) string { return message(p).Queue }),
		column(sends, func(p part) []byte { return message(p).Body }),
		column(sends, func(p part) int64 { return Micros(message(p).Delay) }),
		column(sends, func(p part) bool { return !message(p).MustExist }),

		column(leases, caller),
		column(leases, func(p part) string { return string(lease(p).Action) }),
		column(leases, func(p part) string { return lease(p).Queue }),
		column(leases, func(p part) time.Time { return lease(p).DueAt }),
		column(leases, func(p part) int64 { return lease(p).ID }),
		column(leases, func(p part) int64 { return lease(p).Receipt }),
		column(leases, func(p part) int64 { return Micros(lease(p).Delay) }),
		column(leases, func(p part) []byte { return lease(p).Body }),
	}
	var conflicts, unsent, lost []int32
	for range maxRaces {
		err = db.Query(db.life, applyChanges, args, Into(&conflicts, &unsent, &lost))
		if !hasCode(err, uniqueViolation) && !hasCode(err, deadlockDetected) {
			break
		}
	}
	if err != nil {
		return err
	}

	for _, n := range conflicts {
		p := rows[n-1]
		if o := &changes[p.caller].outcome; o.conflict == nil || p.index < o.conflict.Index {
			o.conflict = &persistence.ConflictError{Index: p.index}
		}
	}
	for _, n := range unsent {
		o := &changes[sends[n-1].caller].outcome
		o.Unsent = append(o.Unsent, sends[n-1].index)
	}
	for _, n := range lost {
		o := &changes[leases[n-1].caller].outcome
		o.Lost = append(o.Lost, leases[n-1].index)
	}
	version := versionOf(stamp)
	for _, c := range changes {
		c.outcome.Versions = make([]persistence.Version, len(c.Ops))
		for i, op := range c.Ops {
			if op.Action != persistence.Delete {
				c.outcome.Versions[i] = version
			}
		}
	}
	db.announce(changes)
	return nil
}

func actionOf(op *persistence.Op) string {
	if op.Action == persistence.Delete && op.Version == "" {
		return "delete any"
	}
	return rowActions[op.Action]
}
