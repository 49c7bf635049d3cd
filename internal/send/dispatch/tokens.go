package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

var (
	// ErrTooLate reports a cancellation that came after the message.
	ErrTooLate = errors.New("too late to cancel: the scheduled message has reached its service")
	// ErrUnknownToken reports a token that names no deferred message.
	ErrUnknownToken = errors.New("no message is deferred under this token: its handler has not returned nil, or it was resumed long ago")
)

// The payloads of a cancellation row. Whoever writes the row first wins.
const (
	cancelled = `"cancelled"`
	arrived   = `"arrived"`
)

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
		record, loadErr := ledger.For(b, token.Service, token.ID).Load(ctx, ledger.Key(ledger.Cancellation, token.ID))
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
	shard, key := ledger.For(b, t.Service, t.ID), ledger.Key(ledger.Cancellation, t.ID)
	keepFor := max(time.Until(t.Due.Add(time.Second)), 0) + b.Retention
	standing, _, err := shard.Claim(ctx, ledger.Record{Key: key, Payload: []byte(outcome)},
		shard.Expire(time.Now().Add(keepFor), ledger.Expiry{Rows: []string{key}}))
	return string(standing.Payload) == cancelled, err
}

func deferredRow(b *storage.Backend, t collect.Token) (ledger.Shard, string) {
	return ledger.For(b, t.Service, t.ID), ledger.Key(ledger.Deferred, t.ID)
}

func setAside(ctx context.Context, b *storage.Backend, s collect.Send) error {
	shard, key := deferredRow(b, s.Token)
	packed, err := bodies.Pack(ctx, b, shard.InRow(key), s.Envelope)
	if err != nil {
		return err
	}
	_, isOurs, err := shard.Claim(ctx, ledger.Record{Key: key, Payload: packed.Wire})
	if err == nil && !isOurs {
		packed.Discard(ctx)
		return nil
	}
	return packed.Settle(ctx, err)
}

// resume leaves an empty row for the retention period, so that a repeat of the
// deferral or of the resumption does nothing.
func resume(ctx context.Context, b *storage.Backend, t collect.Token) error {
	shard, key := deferredRow(b, t)
	record, err := shard.Load(ctx, key)
	switch {
	case err != nil:
		return err
	case !record.Exists():
		return storage.Refuse(fmt.Errorf("resuming %s: %w", t, ErrUnknownToken))
	case record.IsEmpty():
		return nil
	}
	var e envelope.Envelope
	if err := record.Decode(&e); err != nil {
		return err
	}
	if err := bodies.Arrived(ctx, b, t.Service, &e); err != nil {
		return err
	}
	if err := To(ctx, b, t.Service, &e); err != nil {
		return err
	}
	// A conflict is with another resumption, which has emptied the row, or with a resealing.
	for err == nil && !record.IsEmpty() {
		record.Payload = nil
		if _, err = shard.Write(ctx, record.Save(), shard.Retain(ledger.Expiry{Rows: []string{key}})); storage.IsConflict(err) {
			record, err = shard.Load(ctx, key)
		}
	}
	return err
}
