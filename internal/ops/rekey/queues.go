package rekey

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/transport"
)

const (
	// shortestPeekCap is that of Storage Queues. A peek that gives fewer has seen all that is visible.
	shortestPeekCap = 32
	deepestPeek     = 2000
	// mostHeldBytes bounds the messages that a sweep keeps in memory, to write them back.
	mostHeldBytes = 256 << 20
)

// queue is a queue and the service that reads it or, for a poison queue, fills it.
type queue struct {
	name, service string
	isPoison      bool
	// fillers are all the services that have it as their poison queue.
	fillers []string
}

func (w *walk) queues(ctx context.Context, services []inspect.Service) error {
	var known []string
	poisonOf := map[string][]string{}
	for _, s := range services {
		known, poisonOf[s.PoisonQueue] = append(known, s.Name, s.PoisonQueue), append(poisonOf[s.PoisonQueue], s.Name)
	}
	for _, name := range w.places(ledger.InQueue, known) {
		q := queue{name: name, service: name}
		if fillers, isPoison := poisonOf[name]; isPoison {
			q.service, q.isPoison, q.fillers = fillers[len(fillers)-1], true, fillers
		}
		if err := w.queue(ctx, q); err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
			return fmt.Errorf("the queue %s: %w", w.Queue(name), err)
		}
	}
	return nil
}

// queue takes no lease where a peek will do, since a host counts each as an attempt.
func (w *walk) queue(ctx context.Context, q queue) error {
	counts, err := w.Transport.Count(ctx, w.Queue(q.name))
	if err != nil {
		return err
	}
	peeker, peeks := w.Transport.(transport.Peeker)
	if !peeks {
		return w.queueWithoutPeek(ctx, q, counts.Total)
	}
	head, err := peeker.Peek(ctx, w.Queue(q.name), min(counts.Total+browse.BatchSize, deepestPeek))
	if err != nil {
		return err
	}
	isWhole := len(head) < shortestPeekCap || len(head) >= counts.Total-max(counts.Hidden, 0)
	hasStale := slices.ContainsFunc(head, func(d transport.Delivery) bool { return w.read(d).isStale })
	// The account may hold queues of other programs, which a sweep would disturb.
	isOurs := q.isPoison || w.hasSealedIn(q) || slices.ContainsFunc(head, func(d transport.Delivery) bool { return foreign.IsOurs(d.Body) })
	if !names.IsTemporary(q.name) && (hasStale || !isWhole && isOurs && (w.Reseal || q.isPoison)) {
		_, err := w.sweep(ctx, q, counts.Total)
		return err
	}
	for _, d := range head {
		w.countMessage(q, w.read(d))
	}
	if w.noteHidden(q, counts.Total-len(head)); !isWhole && isOurs {
		w.noteUnseen("only the first %d messages of %s can be seen without taking them: let it drain, or run `sagabus keys reseal`", len(head), q.name)
	}
	return nil
}

// queueWithoutPeek is for a broker that may count neither what is delayed nor what someone
// holds. Only the records of failures then show that a poison message was not seen.
func (w *walk) queueWithoutPeek(ctx context.Context, q queue, total int) (err error) {
	if w.mayHide = true; names.IsTemporary(q.name) || w.isShared(q) {
		return nil
	}
	seen := 0
	if total > 0 {
		if seen, err = w.sweep(ctx, q, total); err != nil {
			return err
		}
	}
	recorded, err := failures.CountPoisoned(ctx, w.Backend, q.fillers...)
	if recorded > seen {
		w.noteUnseen("%s showed %d of %d recorded poison messages: try again when nobody reads it, or empty it and let its service tidy the records", q.name, seen, recorded)
	}
	return err
}

// noteHidden takes the number of messages that were counted and not seen. A service puts
// its own back under the first key within a day, but nobody does that in a poison queue.
func (w *walk) noteHidden(q queue, hidden int) {
	if w.mayHide = w.mayHide || hidden > 0; hidden > 0 && q.isPoison {
		w.noteUnseen("someone else is reading %s: try again", q.name)
	}
}

func (w *walk) hasSealedIn(q queue) bool {
	return slices.ContainsFunc(w.uses, func(use ledger.KeyUse) bool { return use.Where == ledger.InQueue && use.Name == q.name })
}

// isShared reports a queue that holds only other programs' formats.
func (w *walk) isShared(q queue) bool { return w.Unencrypted.Has(q.service) && !w.hasSealedIn(q) }

// found is a message as it was read.
type found struct {
	// envelope is nil unless Sagabus wrote the message. Any other stays in its sender's format.
	envelope *envelope.Envelope
	key      string
	// isNotice means that it holds no data, and is never sealed.
	isNotice, isStale bool
}

func (w *walk) read(d transport.Delivery) (m found) {
	e, err := envelope.Parse(d.Body)
	if err != nil || !foreign.IsOurs(d.Body) {
		return m
	}
	m.envelope, m.isNotice = e, e.IsNotice()
	m.key, _ = e.SealedWith() // opening a damaged one reports it
	m.isStale = !m.isNotice && w.isStale(m.key)
	return m
}

func (w *walk) countMessage(q queue, m found) {
	if !m.isNotice && (m.key != "" || !w.Unencrypted.Has(q.service)) {
		w.count(Counts{Messages: 1}, m.key)
	}
}

func (w *walk) sweep(ctx context.Context, q queue, total int) (done int, err error) {
	heldBytes := 0
	unseen, err := browse.Sweep(ctx, w.Backend, q.name, math.MaxInt, func(s *browse.Sweeper, batch []transport.Delivery) bool {
		for _, d := range batch {
			m := w.read(d)
			if m.envelope != nil && (m.isStale || !q.isPoison) {
				if d.DeadLettered != "" && m.envelope.Failure == nil {
					m.envelope.Failure = &envelope.Failure{Error: d.DeadLettered, Time: d.EnqueuedAt} // a copy has no other place for it
				}
				d.Lease, heldBytes = rewriting{Lease: d.Lease, walk: w, queue: q, message: m, ref: failures.RefOf(d.Body)}, heldBytes+2*len(d.Body)
			} else {
				w.countMessage(q, m)
			}
			s.Hold(d)
		}
		done += len(batch)
		w.Progress.Report("the queue "+q.name, done, total)
		return heldBytes < mostHeldBytes
	})
	if heldBytes >= mostHeldBytes {
		w.noteUnseen("only the first %d messages of %s were read: let it drain", done, q.name)
	} else {
		w.noteHidden(q, unseen)
	}
	return done, err
}

// rewriting is a lease whose message goes back changed when the sweep ends.
type rewriting struct {
	transport.Lease
	walk    *walk
	queue   queue
	message found
	ref     string
}

func (r rewriting) Requeue(ctx context.Context, _ []byte, delay time.Duration) error {
	w, e := r.walk, r.message.envelope
	if !r.queue.isPoison {
		e.Progress.Seen++ // or this delivery would pass for a crash
		if _, peeks := w.Transport.(transport.Peeker); !peeks {
			e.Progress.Seen++ // a broker may push it to the sweep once more, before that closes
		}
	}
	if r.message.isStale {
		packed, err := r.reseal(ctx)
		if err == nil {
			return r.putBack(ctx, packed, delay)
		}
		if err = w.passOver(fmt.Sprintf("the message %.80q in %s", e.ID, r.queue.name), err); err != nil {
			return errors.Join(err, r.Lease.Requeue(ctx, nil, delay))
		}
	}
	w.countMessage(r.queue, r.message)
	wire, err := e.MarshalJSON()
	if err != nil || len(wire) > w.Transport.Limits().MaxBytes {
		wire = nil
	}
	return r.Lease.Requeue(ctx, wire, delay)
}

func (r rewriting) putBack(ctx context.Context, packed bodies.Packed, delay time.Duration) error {
	w, e := r.walk, r.message.envelope
	if err := packed.Settle(ctx, r.Lease.Requeue(ctx, packed.Wire, delay)); err != nil {
		w.countMessage(r.queue, r.message)
		return err
	}
	if w.countResealed(Counts{Messages: 1}); !r.queue.isPoison || e.Failure == nil {
		return nil
	}
	// A failure's record names its message by the very bytes.
	err := failures.Apply(ctx, w.Backend, failures.Rewrite(e, r.ref, packed.Wire))
	return w.passOver(fmt.Sprintf("the record of the message %.80q", e.ID), err)
}

func (r rewriting) reseal(ctx context.Context) (bodies.Packed, error) {
	opened := *r.message.envelope
	if err := opened.Unseal(r.walk.Keys); err != nil {
		return bodies.Packed{}, err
	}
	return bodies.Repack(ctx, r.walk.Backend, ledger.Holder{Service: r.queue.service}, &opened)
}
