package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/backlog"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// dropLease is how long a delayed message stays leased if a purge dies with it.
const dropLease = 2 * time.Minute

// Purged is the outcome of a purge.
type Purged struct {
	Removed int `json:"removed"`
	// Withdrawn counts those of Removed that stay in the queue until their service has sent
	// what they may have committed.
	Withdrawn int `json:"withdrawn,omitempty"`
	// Spared counts the messages that sagas and sessions need to go on.
	Spared int `json:"spared"`
	// MayHaveScheduled means that the transport keeps its delayed messages out of reach.
	MayHaveScheduled bool `json:"scheduledStay"`
}

// String is for people.
func (p Purged) String() string {
	text := "Deleted " + inspect.Count(p.Removed, "message") + "."
	if p.Withdrawn > 0 {
		text += fmt.Sprintf(" Of those, the queue shows %d until the service has finished what they had begun. No handler runs for them.", p.Withdrawn)
	}
	if p.Spared > 0 {
		text += fmt.Sprintf(" Kept %d that sagas or the bus itself need to go on, such as timeouts.", p.Spared)
	}
	if p.MayHaveScheduled {
		text += " Scheduled ones stay, since this back end cannot reach them before they are due."
	}
	return text
}

func (c *Controller) queueToPurge(ctx context.Context, service string) (inspect.Service, error) {
	if names.IsPoison(names.Fold(service)) {
		return inspect.Service{}, inspect.Invalid("%.80q is a poison queue: delete its messages with `sagabus poison delete`", service)
	}
	found, err := c.inspector.Services(ctx, service)
	if err != nil {
		return inspect.Service{}, err
	}
	return found[0], nil
}

// AskToPurge says what Purge would touch.
func (c *Controller) AskToPurge(ctx context.Context, service string) (Confirmation, error) {
	s, err := c.queueToPurge(ctx, service)
	if err != nil {
		return Confirmation{}, err
	}
	ask := Confirmation{Question: fmt.Sprintf("Delete the messages of %s for good?", s.Name)}
	ask.add("The queue %s holds %s, and more may arrive before you answer.", c.backend.Queue(s.Name), inspect.Count(s.Messages, "message"))
	if _, reaches := c.backend.Transport.(transport.DelayReader); !reaches {
		ask.add("Messages that are scheduled or wait for a retry stay, since this back end cannot reach them before they are due.")
	} else if s.Scheduled != nil && *s.Scheduled > 0 {
		ask.add("That includes %d scheduled or waiting for a retry.", *s.Scheduled)
	}
	if c.backend.HasStore() {
		inSessions, err := sessions.Count(ctx, c.backend, s.Name)
		if err != nil {
			return Confirmation{}, err
		}
		if inSessions > 0 {
			ask.add("Its sessions hold %s, which go too.", inspect.Count(inSessions, "message"))
		}
	}
	if s.Limited != nil && *s.Limited > 0 {
		ask.add("The lines of its limits hold %s, which go too.", inspect.Count(*s.Limited, "message"))
	}
	ask.add("Sagas keep their timeouts and undo messages. One whose reply is deleted waits for its timeout, or shows as stuck if it has none.")
	if !s.IsPaused() {
		ask.add("The service is not paused, so its processes go on taking messages meanwhile.")
	}
	return ask, nil
}

// Purge deletes the messages that wait for a service. It is safe to interrupt and to
// repeat. The counts hold after an error too.
func (c *Controller) Purge(ctx context.Context, service string, progress inspect.Progress) (Purged, error) {
	s, err := c.queueToPurge(ctx, service)
	if err != nil {
		return Purged{}, err
	}
	p := &purge{worker: c.outside(s.Name), progress: progress, total: s.Messages}
	// Rows come first, so that their notices are spent when the queue is read.
	for _, step := range []func(context.Context) error{p.inStore, p.delayed, p.due} {
		if err = step(ctx); err != nil {
			break
		}
	}
	_, reaches := c.backend.Transport.(transport.DelayReader)
	return Purged{Removed: int(p.removed.Load()), Withdrawn: int(p.withdrawn.Load()), Spared: int(p.spared.Load()), MayHaveScheduled: !reaches}, err
}

// outside returns a worker that can drop a service's messages.
func (c *Controller) outside(service string) *worker.Worker {
	w := worker.Outside(c.backend, service, dropLease)
	if c.backend.HasStore() {
		w.Failures = failures.NewWriter(c.backend)
	}
	return w
}

type purge struct {
	worker                     *worker.Worker
	progress                   inspect.Progress
	total                      int
	removed, withdrawn, spared atomic.Int64
}

// settle drops a message unless it is spared. It asks for the lease only then.
func (p *purge) settle(ctx context.Context, wire []byte, take func(context.Context) (transport.Delivery, error)) (isGone bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	ctx, cancel := browse.Uninterrupted(ctx)
	defer cancel()
	fate, err := p.worker.Triage(ctx, wire)
	if err != nil {
		return false, err
	}
	if fate == worker.Spared {
		p.spared.Add(1)
		return false, nil
	}
	if fate == worker.Withdrawn {
		return false, nil
	}
	var stays bool
	d, err := take(ctx)
	if err == nil {
		stays, err = p.worker.Withdraw(ctx, d)
	}
	if errors.Is(err, transport.ErrLeaseLost) {
		return true, nil // a process has it
	}
	if err == nil && fate == worker.Removed {
		if stays {
			p.withdrawn.Add(1)
		}
		p.progress.Report(p.worker.Queue, int(p.removed.Add(1)), p.total)
	}
	return err == nil, err
}

func (p *purge) settleLeased(ctx context.Context, d transport.Delivery) (isGone bool, err error) {
	return p.settle(ctx, d.Body, func(context.Context) (transport.Delivery, error) { return d, nil })
}

// inStore purges the messages that wait in rows, and readies the worker for jobs.
func (p *purge) inStore(ctx context.Context) error {
	b, service := p.worker.Backend, p.worker.Service
	if !b.HasStore() {
		return nil
	}
	queue := jobs.Queue{Backend: b, Name: service}
	if hasJobs, err := queue.HasJobs(ctx); err != nil {
		return err
	} else if hasJobs {
		p.worker.Listeners = []worker.Listener{queue.BeforePurging}
	}
	err := sessions.Purge(ctx, b, service, func(ctx context.Context, d transport.Delivery) error {
		_, err := p.settleLeased(ctx, d)
		return err
	})
	if err != nil {
		return err
	}
	_, err = limits.Purge(ctx, b, service, func(wire []byte) (isKept bool, err error) {
		if wire == nil {
			return true, errors.New("a message that waits for a limit is encrypted with a key that is missing here: set SAGABUS_KEYS as the service does")
		}
		isGone, err := p.settleLeased(ctx, transport.Delivery{Body: wire, Count: 1, Lease: rowLease{worker: p.worker}})
		return !isGone, err
	})
	return err
}

// rowLease is for a message whose row is deleted by the one who offered it.
type rowLease struct {
	transport.Lease
	worker *worker.Worker
}

func (l rowLease) Requeue(ctx context.Context, body []byte, _ time.Duration) error {
	b := l.worker.Backend
	return b.EnqueueOne(ctx, transport.Message{Queue: b.Queue(l.worker.Queue), Body: body})
}

func (rowLease) Ack(context.Context) error { return nil }

func (p *purge) delayed(ctx context.Context) error {
	return eachDelayed(ctx, p.worker.Backend, p.worker.Queue, func(d transport.Delayed) error {
		_, err := p.settle(ctx, d.Body, func(ctx context.Context) (transport.Delivery, error) { return takeEarly(ctx, d) })
		return err
	})
}

// due sweeps again after it has withdrawn messages, since those may have come round in
// place of others.
func (p *purge) due(ctx context.Context) error {
	const mostSweeps = 4
	for spared, sweeps := p.spared.Load(), 1; ; sweeps++ {
		withdrawn := p.withdrawn.Load()
		if err := p.sweep(ctx); err != nil || p.withdrawn.Load() == withdrawn || sweeps == mostSweeps {
			return err
		}
		p.spared.Store(spared)
	}
}

// sweep reads no more messages than the queue had, so it ends while senders go on.
func (p *purge) sweep(ctx context.Context) error {
	b := p.worker.Backend
	counts, err := backlog.Count(ctx, b, p.worker.Queue)
	if err != nil || counts.Total-max(counts.Hidden, 0) == 0 {
		return err
	}
	var failure error
	_, err = browse.Sweep(ctx, b, p.worker.Queue, counts.Total-max(counts.Hidden, 0), func(s *browse.Sweeper, batch []transport.Delivery) bool {
		isGone := make([]bool, len(batch))
		var drops errgroup.Group
		drops.SetLimit(browse.ParallelCalls)
		for i, d := range batch {
			drops.Go(func() (err error) {
				isGone[i], err = p.settleLeased(ctx, d)
				return err
			})
		}
		failure = drops.Wait()
		for i, d := range batch {
			if !isGone[i] {
				s.Hold(d)
			}
		}
		return failure == nil
	})
	return errors.Join(failure, err)
}

// eachDelayed visits a queue's delayed messages side by side, where they can be reached.
func eachDelayed(ctx context.Context, b *storage.Backend, queue string, visit func(transport.Delayed) error) error {
	reader, reaches := b.Transport.(transport.DelayReader)
	if !reaches {
		return nil
	}
	visits, going := errgroup.WithContext(ctx)
	visits.SetLimit(browse.ParallelCalls)
	for d, err := range reader.Delayed(going, b.Queue(queue)) {
		if err != nil || going.Err() != nil {
			return cmp.Or(visits.Wait(), err, ctx.Err())
		}
		visits.Go(func() error { return visit(d) })
	}
	return visits.Wait()
}

func takeEarly(ctx context.Context, d transport.Delayed) (transport.Delivery, error) {
	lease, err := d.Take(ctx, dropLease)
	return transport.Delivery{Body: d.Body, Count: 1, Lease: lease}, err
}
