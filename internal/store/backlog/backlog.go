// Package backlog measures a queue, as well as its transport allows.
package backlog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// headSize is how many messages are peeked at for the oldest.
const headSize = 32

// Count takes a missing queue for an empty one.
func Count(ctx context.Context, b *storage.Backend, queue string) (transport.Counts, error) {
	counts, err := b.Transport.Count(ctx, b.Queue(queue))
	if errors.Is(err, transport.ErrQueueNotFound) {
		return transport.Counts{}, nil
	}
	return counts, err
}

// Measure counts and surveys a queue. What the transport cannot tell is negative.
func Measure(ctx context.Context, b *storage.Backend, queue string) (counts transport.Counts, found transport.Backlog, err error) {
	counts, err = b.Transport.Count(ctx, b.Queue(queue))
	found = transport.Backlog{Due: -1, Scheduled: -1, Leased: -1, OldestDue: -1}
	if surveyor, surveys := b.Transport.(transport.Surveyor); surveys && err == nil {
		found, err = surveyor.Survey(ctx, b.Queue(queue))
	} else if counts.Hidden >= 0 {
		found.Due = counts.Total - counts.Hidden
	}
	switch peeker, peeks := b.Transport.(transport.Peeker); {
	case err != nil || found.OldestDue >= 0:
	case found.Due == 0:
		found.OldestDue = 0
	case peeks:
		var head []transport.Delivery
		head, err = peeker.Peek(ctx, b.Queue(queue), headSize)
		found.OldestDue = 0
		for _, d := range head {
			found.OldestDue = max(found.OldestDue, time.Since(dueTime(d)))
		}
	}
	if errors.Is(err, transport.ErrQueueNotFound) {
		return transport.Counts{}, transport.Backlog{}, nil
	}
	return counts, found, err
}

// dueTime leaves out the delay of a scheduled message, and that before a retry.
func dueTime(d transport.Delivery) time.Time {
	e, err := envelope.Parse(d.Body)
	if err != nil {
		return cmp.Or(d.EnqueuedAt, time.Now())
	}
	due := cmp.Or(d.EnqueuedAt, e.Time, time.Now())
	if e.DueAt.After(due) {
		due = e.DueAt
	}
	due = due.Add(e.Progress.Waiting.Total)
	for _, h := range e.Progress.Handlers {
		if h.Due.After(due) {
			due = h.Due
		}
	}
	return due
}
