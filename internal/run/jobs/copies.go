package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// A job that is retried or deleted leaves a stale copy of its message in the poison
// queue. The copy can never run, and is removed only to keep the queue's depth true.
// A queue cannot be searched by id, so reading all of it for each job would make
// N retries cost N² reads. A copy that is not at the front is noted in a row instead,
// and one pass through the queue removes all that are noted.

const (
	// readsPerCopy is how many messages are read past for each copy, on average. A
	// queue no longer than this is searched every time.
	readsPerCopy = 16
	// noteLifetime ends the search for a copy that another reader may be holding.
	noteLifetime = time.Hour
	staleRows    = "x"
)

func copyKey(id string, retries int) string {
	return ledger.Key(ledger.Job, staleRows, id, strconv.Itoa(retries))
}

// removeCopy takes a job's stale message out of the poison queue, now or later.
func (q Queue) removeCopy(ctx context.Context, id string, retries int) {
	note := ledger.Record{Key: copyKey(id, retries)}
	wanted := map[string]bool{note.Key: true}
	behind, err := q.removeWanted(ctx, wanted, 1)
	if len(wanted) > 0 {
		note.Payload, _ = json.Marshal(time.Now().UTC()) // a time from the clock cannot fail
		_, err = q.shard(staleRows).Write(ctx, note.Overwrite())
		if err == nil && q.Random()*float64(behind) < readsPerCopy {
			err = q.removeNoted(ctx)
		}
	}
	if err != nil {
		q.Logger.Warn("a job's old message may remain in the poison queue, from where it cannot run", "job", id, "error", err)
	}
}

// removeNoted removes the noted copies in one pass, and then their notes.
func (q Queue) removeNoted(ctx context.Context) error {
	var notes []ledger.Record
	shard, wanted := q.shard(staleRows), map[string]bool{}
	from, to := ledger.Under(ledger.Job, staleRows)
	err := shard.Pages(ctx, from, to, func(page []ledger.Record) error {
		for _, note := range page {
			notes, wanted[note.Key] = append(notes, note), true
		}
		return nil
	})
	if err != nil || len(notes) == 0 {
		return err
	}
	unseen, err := q.removeWanted(ctx, wanted, math.MaxInt)
	if err != nil {
		return err
	}
	var deletions errgroup.Group
	deletions.SetLimit(browse.ParallelCalls)
	for _, note := range notes {
		var noted time.Time
		if wanted[note.Key] && unseen > 0 && note.Decode(&noted) == nil && time.Since(noted) < noteLifetime {
			continue
		}
		deletions.Go(func() error {
			// A conflict is another pass, or a copy that has been noted anew.
			if _, err := shard.Write(ctx, note.Delete()); !storage.IsConflict(err) {
				return err
			}
			return nil
		})
	}
	return deletions.Wait()
}

func (q Queue) removeDelivery(ctx context.Context, d transport.Delivery, e *envelope.Envelope) error {
	err := errors.Join(bodies.Consume(ctx, q.Backend, q.Name, e), d.Lease.Ack(ctx))
	if err != nil || e.Failure == nil {
		return err
	}
	return failures.Apply(ctx, q.Backend, failures.RemovePoison(e, *e.Failure))
}

// removeWanted reads up to limit messages, and takes the wanted ones out of the poison
// queue and out of the map. It returns how many messages it did not read.
func (q Queue) removeWanted(ctx context.Context, wanted map[string]bool, limit int) (unseen int, err error) {
	var removals errgroup.Group
	removals.SetLimit(browse.ParallelCalls)
	unseen, err = browse.Sweep(ctx, q.Backend, q.poisonQueue(), limit, func(s *browse.Sweeper, batch []transport.Delivery) bool {
		for _, d := range batch {
			e, err := envelope.Parse(d.Body)
			if err != nil || !wanted[copyKey(ID(e), e.Deferrals)] {
				s.Hold(d)
				continue
			}
			delete(wanted, copyKey(ID(e), e.Deferrals))
			removals.Go(func() error { return q.removeDelivery(ctx, d, e) })
		}
		return removals.Wait() == nil && len(wanted) > 0
	})
	if errors.Is(err, transport.ErrQueueNotFound) {
		return 0, nil
	}
	return unseen, errors.Join(err, removals.Wait())
}
