package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/userdb"
)

// position is where in the table the passes begin. Most begin near the end, since deleted
// rows stay in an index for as long as any old transaction is open. Ids become visible out
// of order, so a sweep begins at the head every so often, and also retries the rows that wait.
type position struct {
	// floor is the highest id that had been seen at the last sweep but one.
	floor, atLastSweep, highest int64
	nextSweep                   time.Time
	// resume is the end of a batch that met an outage. The pass goes on from there.
	resume int64
}

var errLeased = errors.New("another process is relaying")

// pass sends the rows that are due, and reports whether there were any.
func (r *Relay) pass(ctx context.Context) (hadWork bool, err error) {
	now := time.Now()
	after, isSweep := r.resume, r.resume == 0 && !now.Before(r.nextSweep)
	if isSweep {
		r.floor, r.atLastSweep, r.nextSweep = r.atLastSweep, r.highest, now.Add(r.Poll)
	} else if r.resume == 0 {
		after = r.floor
	}
	hasFresh, waiting, err := r.look(ctx, after, isSweep)
	if err != nil {
		return false, err
	}
	if r.resume = 0; !hasFresh && len(waiting) == 0 {
		return false, nil
	}
	leased, release, err := r.lease(ctx)
	if err != nil {
		return false, err
	}
	defer release()
	if err := r.revive(ctx, waiting); err != nil {
		return true, err
	}
	outage, err := r.walk(ctx, leased, after)
	if err == nil && outage == nil && len(waiting) == batchRows {
		r.nextSweep = now // all is well again, and more are waiting
	}
	return true, errors.Join(err, outage)
}

// look costs an idle relay one step, which writes nothing.
func (r *Relay) look(ctx context.Context, after int64, isSweep bool) (hasFresh bool, waiting []int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	var last int64
	err = r.DB.Read(ctx, func(c userdb.Conn) error {
		err := c.Query(ctx, "SELECT id FROM {outbox} WHERE bus = ? AND due_at = 0 AND id > ? ORDER BY id DESC LIMIT 1", []any{r.Bus, after}, userdb.Into(&last))
		if err != nil || !isSweep {
			return err
		}
		return c.Query(ctx, "SELECT id FROM {outbox} WHERE bus = ? AND due_at > 0 AND due_at <= ? ORDER BY due_at, id LIMIT ?",
			[]any{r.Bus, time.Now().UnixMicro(), batchRows}, userdb.Collect(&waiting))
	})
	r.highest = max(r.highest, last)
	return last > 0, waiting, err
}

// revive makes one batch of waiting rows due. With more at once, a full queue could
// keep the relay from the rows for all others.
func (r *Relay) revive(ctx context.Context, ids []int64) error {
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	oneOf, args := userdb.OneOf(r.DB.Dialect, ids)
	_, err := r.DB.Exec(ctx, r.DB.Update("{outbox}")+" SET due_at = 0 WHERE id"+oneOf+" AND due_at <> ?", append(args, never)...)
	return err
}

// walk goes through the table from an id on, while the lease lasts.
func (r *Relay) walk(ctx, leased context.Context, after int64) (outage, err error) {
	for {
		b, err := r.next(ctx, after)
		if err != nil || len(b.rows) == 0 {
			return outage, err
		}
		if err := b.send(ctx); err != nil {
			return outage, err
		}
		// Giving up would only send the batch again.
		r.Backend.Backoff(20*time.Millisecond, time.Second).Retry(leased, func() (done bool) {
			err = b.settle(ctx)
			return err == nil || userdb.IsClosed(err) || r.isSimulated
		})
		sent, failure := b.report()
		if r.onSent != nil {
			r.onSent(sent)
		}
		if after = b.lastID(); failure != nil {
			outage = failure
		}
		r.highest = max(r.highest, after)
		if b.isFull && failure != nil && len(sent) == 0 {
			r.resume = after // the lease is given up meanwhile, since another process may fare better
		}
		if err != nil || !b.isFull || r.resume > 0 || leased.Err() != nil || r.mustStop.Load() {
			return outage, err
		}
	}
}

func (r *Relay) next(ctx context.Context, after int64) (b *batch, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	err = r.DB.Read(ctx, func(c userdb.Conn) (err error) {
		if b, err = r.read(ctx, c, "bus = ? AND due_at = 0 AND id > ?", r.Bus, after); err != nil {
			return err
		}
		return b.holdBack(ctx, c)
	})
	return b, err
}

// lease makes this process the one that relays, until release is called. The context
// ends if another has taken over.
func (r *Relay) lease(ctx context.Context) (leased context.Context, release func(), err error) {
	if err := r.renew(ctx); err != nil {
		return nil, nil, err
	}
	leased, lose := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for backoff.Sleep(leased, r.Lease/3) {
			if errors.Is(r.renew(ctx), errLeased) {
				lose()
			}
		}
	})
	return leased, func() {
		lose()
		renewing.Wait()
		ctx, cancel := context.WithTimeout(ctx, r.Lease)
		defer cancel()
		_, _ = r.DB.Exec(ctx, "UPDATE {state} SET until_at = 0 WHERE name = ? AND value = ?", "relay "+r.Bus, r.writer) // it also ends by itself
	}, nil
}

func (r *Relay) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	return r.DB.Write(ctx, func(c userdb.Conn) error {
		name, now := "relay "+r.Bus, time.Now()
		until := now.Add(r.Lease).UnixMicro()
		changed, err := c.Exec(ctx, "UPDATE {state} SET value = ?, until_at = ? WHERE name = ? AND (value = ? OR until_at < ?)", r.writer, until, name, r.writer, now.UnixMicro())
		if err == nil && changed == 0 {
			changed, err = c.Exec(ctx, r.DB.InsertNew("{state} (name, value, until_at) VALUES (?, ?, ?)"), name, r.writer, until)
		}
		if err == nil && changed == 0 {
			return errLeased
		}
		return err
	})
}
