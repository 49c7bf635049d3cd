package memory

import (
	"context"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

// Scan implements [transport.Scanner].
func (t *Transport) Scan(_ context.Context, name string, visit func(transport.Delivery) error) error {
	next := &message{}
	return drivers.EachOfPages(visit, func() (page []transport.Delivery, err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		q, err := t.find(name, false)
		if err != nil {
			return nil, err
		}
		q.AscendGreaterOrEqual(next, func(m *message) bool {
			page, next = append(page, m.delivery()), &message{visibleAt: m.visibleAt, order: m.order + 1}
			return len(page) < 128
		})
		return page, nil
	})
}
