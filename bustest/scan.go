package bustest

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sagabus/sagabus/transport"
)

// These let a scenario check a new build against the world's back end.

func (d queueDriver) Scan(_ context.Context, queue string, visit func(transport.Delivery) error) error {
	var all []transport.Delivery
	d.w.mu.Lock()
	exists := d.w.exists[queue]
	for _, m := range d.w.messages {
		if m.queue == queue {
			all = append(all, transport.Delivery{ID: strconv.Itoa(m.number), Body: m.body, Count: m.count, EnqueuedAt: m.enqueuedAt})
		}
	}
	d.w.mu.Unlock()
	if !exists {
		return transport.ErrQueueNotFound
	}
	for _, delivery := range all {
		if err := visit(delivery); err != nil {
			return err
		}
	}
	return nil
}

func (d queueDriver) Queues(_ context.Context, prefix string) ([]string, error) {
	d.w.mu.Lock()
	defer d.w.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.w.exists)), func(name string) bool { return !strings.HasPrefix(name, prefix) }), nil
}
