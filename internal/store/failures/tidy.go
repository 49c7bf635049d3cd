package failures

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

func forgetCauses(ctx context.Context, b *storage.Backend, service string, state State, isGone func(Record) bool) error {
	tallies, err := Tallies(ctx, b, state, service)
	for _, t := range tallies {
		if err := forget(ctx, b, func(limit int) ([]Record, error) { return OfCause(ctx, b, t, limit) }, isGone); err != nil {
			return err
		}
	}
	return err
}

// forget removes records from the head of a list until it meets one that must stay.
// It reads one at first, since that is usually all it takes.
func forget(ctx context.Context, b *storage.Backend, head func(limit int) ([]Record, error), isGone func(Record) bool) error {
	for limit := 1; ; limit = 4 * changesPerWrite {
		records, err := head(limit)
		var changes []Change
		for _, r := range records {
			if isGone(r) {
				changes = append(changes, removeUnchanged(r))
			}
		}
		if err = errors.Join(err, Apply(ctx, b, changes...)); err != nil || len(changes) < limit {
			return err
		}
	}
}

// overdueAfter allows for a handler that is still running, or a session that is slow.
const overdueAfter = time.Hour

// Tidier removes the records of messages that left unnoticed: during an outage of the
// store, through an older build, or by another program's hand.
type Tidier struct {
	Backend              *storage.Backend
	Service, PoisonQueue string

	// emptyAt is when the last round found the poison queue empty, in Unix microseconds.
	emptyAt atomic.Int64
}

// Tidy does a round. The service's queue is known to be drained up to caughtUp.
func (t *Tidier) Tidy(ctx context.Context, caughtUp time.Time) error {
	b := t.Backend
	err := forgetCauses(ctx, b, t.Service, Retrying, func(r Record) bool { return r.NextAttempt.Add(overdueAfter).Before(caughtUp) })
	tallies, listErr := Tallies(ctx, b, Poisoned, t.Service)
	if err = errors.Join(err, listErr); err != nil || len(tallies) == 0 {
		return err
	}
	counts, err := b.Transport.Count(ctx, b.Queue(t.PoisonQueue))
	if err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
		return err
	}
	if counts.Total > 0 {
		t.emptyAt.Store(0)
		return nil
	}
	// It takes two rounds, since RabbitMQ does not count what an operator is reading.
	emptyAt := time.UnixMicro(t.emptyAt.Swap(time.Now().UnixMicro()))
	return forgetCauses(ctx, b, t.Service, Poisoned, func(r Record) bool { return r.Queue == t.PoisonQueue && r.FailedAt.Before(emptyAt) })
}
