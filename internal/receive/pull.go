package receive

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/transport"
)

// Puller is a loop that receives only when asked, for a caller that takes
// messages one by one and in order. Config.Concurrency is its batch size, and
// Config.Process is not used.
type Puller struct {
	loop  *Loop
	ahead []Held
}

// Held is a delivery whose lease is renewed until it is settled or closed.
type Held struct {
	transport.Delivery
	keeper *keeper
}

// Context ends when the lease is lost.
func (h Held) Context() context.Context { return h.keeper.ctx }

// Close must follow the delivery's settlement.
func (h Held) Close() { h.keeper.close() }

// Pull opens the queue. Leases keep the context's values and outlive its
// cancellation.
func Pull(ctx context.Context, c Config) (*Puller, error) {
	l := &Loop{Config: c, settling: semaphore.NewWeighted(0), working: context.WithoutCancel(ctx)}
	if err := l.listen(ctx, c.Concurrency); err != nil {
		return nil, err
	}
	return &Puller{loop: l}, nil
}

// Next returns the next delivery. It reports false when the context ends, or when
// a look at the queue after a non-zero deadline finds nothing; the error is that
// look's. Until then it waits out outages.
func (p *Puller) Next(ctx context.Context, deadline time.Time) (h Held, ok bool, err error) {
	l := p.loop
	shortest := min(minPoll, l.MaxPoll)
	for wait := shortest; len(p.ahead) == 0 && ctx.Err() == nil; wait = min(2*wait, l.MaxPoll) {
		asked, pause := time.Now(), min(l.Backend.Jitter(wait), l.MaxPoll)
		if !deadline.IsZero() {
			pause = min(pause, max(deadline.Sub(asked), shortest))
		}
		batch, err := l.receiver.Receive(ctx, l.batch(), pause)
		for _, d := range batch {
			k := keep(l, d)
			d.Lease = k
			p.ahead = append(p.ahead, Held{Delivery: d, keeper: k})
		}
		if ctx.Err() != nil {
			break
		}
		if len(batch) == 0 && !deadline.IsZero() && !asked.Before(deadline) {
			return Held{}, false, err
		}
		if l.noteHealth(err); err == nil {
			l.noteProgress(asked, batch)
		} else if len(batch) == 0 {
			storage.Sleep(ctx, pause)
		}
	}
	if ctx.Err() != nil {
		return Held{}, false, nil
	}
	h, p.ahead[0], p.ahead = p.ahead[0], Held{}, p.ahead[1:]
	return h, true, nil
}

// CaughtUp returns the time up to which the queue is known to be drained.
func (p *Puller) CaughtUp() time.Time { return p.loop.CaughtUp() }

// Release gives back the deliveries that Next has not returned.
func (p *Puller) Release() {
	var releases sync.WaitGroup
	for _, h := range p.ahead {
		releases.Go(func() { h.keeper.giveBack(h.Delivery) })
	}
	releases.Wait()
	p.ahead = nil
}

// Close closes the receiver, which ends any lease that is still held.
func (p *Puller) Close() { p.loop.closeReceiver() }
