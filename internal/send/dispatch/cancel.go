package dispatch

import (
	"cmp"
	"context"
	"errors"
	"sort"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// ErrTooLate reports a cancellation that came after the message.
var ErrTooLate = errors.New("too late to cancel: the scheduled message has reached its service")

// The payloads of a cancellation row. Whoever writes the row first wins.
const (
	cancelled = `"cancelled"`
	arrived   = `"arrived"`
)

func cancellationRow(b *storage.Backend, t collect.Token) (ledger.Shard, string) {
	return ledger.For(b, t.Service, t.ID), ledger.Key(ledger.Cancellation, t.ID)
}

func cancel(ctx context.Context, b *storage.Backend, t collect.Token) error {
	if time.Since(t.Due) > b.Retention {
		return ErrTooLate // the row that would tell is gone
	}
	isCancelled, err := decide(ctx, b, t, cancelled)
	if err == nil && !isCancelled {
		return ErrTooLate
	}
	return err
}

// Arrive ends the time in which a scheduled message can be cancelled, and
// reports whether it was.
func Arrive(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (isCancelled bool, err error) {
	return decide(ctx, b, collect.Token{Service: service, ID: collect.ScheduleID(e)}, arrived)
}

// IsCancelled tells what [Arrive] would, and leaves the message cancellable.
func IsCancelled(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (bool, error) {
	shard, key := cancellationRow(b, collect.Token{Service: service, ID: collect.ScheduleID(e)})
	record, err := shard.Load(ctx, key)
	return string(record.Payload) == cancelled, err
}

// NumberSchedule is for a message that is scheduled under the user's own id from
// outside a handler, where nothing tells a retry from a new call. It gives the
// message the first number whose schedule is still open, and returns its token. So a
// retry shares the token of the first try, and a call after a Cancel gets a new one.
func NumberSchedule(ctx context.Context, b *storage.Backend, s collect.Send) (token collect.Token, err error) {
	isOpen := func(n int) bool {
		// The first has no number, so that every build reads the same row for it.
		if s.Envelope.Schedule = ""; n > 0 {
			s.Envelope.Schedule = strconv.Itoa(n)
		}
		token = collect.ScheduleToken(s)
		shard, key := cancellationRow(b, token)
		record, loadErr := shard.Load(ctx, key)
		err = cmp.Or(err, loadErr)
		// A time that has passed is a retry of the message that has arrived.
		return !record.Exists() || string(record.Payload) == arrived && s.Envelope.DueAt.IsZero()
	}
	// Doubling and halving keep this quick for an id that is rescheduled often.
	first, open := 0, 0
	for !isOpen(open) {
		first, open = open+1, 2*open+1
	}
	if first < open {
		if n := first + sort.Search(open-first, func(i int) bool { return isOpen(first + i) }); !isOpen(n) {
			return NumberSchedule(ctx, b, s) // it has just been cancelled
		}
	}
	return token, err
}

func decide(ctx context.Context, b *storage.Backend, t collect.Token, outcome string) (isCancelled bool, err error) {
	shard, key := cancellationRow(b, t)
	keepFor := max(time.Until(t.Due.Add(time.Second)), 0) + b.Retention
	standing, _, err := shard.Claim(ctx, ledger.Record{Key: key, Payload: []byte(outcome)},
		shard.Expire(time.Now().Add(keepFor), ledger.Expiry{Rows: []string{key}}))
	return string(standing.Payload) == cancelled, err
}
