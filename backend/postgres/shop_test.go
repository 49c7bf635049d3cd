package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	place struct{ Key, Note string }
	pay   struct{}
	paid  struct{}
	order struct{ Steps []string }
)

type orderSaga struct{}

func (orderSaga) Define(d *saga.Definition[order]) {
	saga.StartedBy(d, func(m place) string { return m.Key }, func(_ context.Context, s *saga.Instance[order], _ place) error {
		s.Data.Steps = append(s.Data.Steps, "placed")
		return s.Send(pay{}, "payments")
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[order], _ paid) error {
		s.Data.Steps = append(s.Data.Steps, "paid")
		s.Complete()
		return nil
	})
}

// shop is a saga and a handler that get one attempt each, so that an outage which
// spent one would poison its message.
type shop struct {
	t                *testing.T
	backend          *backend.Backend
	orders, payments *handlers.HandlersContainer
	placed           int
}

// openShop calls during, if it is not nil, inside each payment.
func openShop(t *testing.T, b *backend.Backend, during func()) *shop {
	opts := []handlers.Option{handlers.WithBackend(b), handlers.WithMaxAttempts(1), handlers.WithLease(2 * time.Second)}
	s := &shop{t: t, backend: b, orders: handlers.NewContainer("orders", opts...), payments: handlers.NewContainer("payments", opts...)}
	saga.Register(s.orders, "order", orderSaga{})
	handlers.RegisterFunc(s.payments, func(_ context.Context, b *bus.Bus, _ pay) error {
		if during != nil {
			during()
		}
		return b.Reply(paid{})
	})
	start(t, s.orders)
	start(t, s.payments)
	return s
}

// place sends orders in one batch. The first has a body that needs a blob.
func (s *shop) place(n int) {
	batch := make([]sendonly.Message, n)
	for i := range batch {
		m := place{Key: fmt.Sprint(s.placed)}
		if s.placed++; i == 0 {
			m.Note = strings.Repeat("x", 600<<10)
		}
		batch[i] = sendonly.Message{Body: m, Service: "orders"}
	}
	must(s.t, sendonly.New(s.backend).SendBatch(s.t.Context(), batch))
}

// finish waits until every order has taken each step once.
func (s *shop) finish() {
	s.t.Helper()
	reader := saga.NewReader[order](s.backend, "orders", "order")
	for i := range s.placed {
		eventually(s.t, fmt.Sprint("order ", i), func() bool {
			got, err := reader.Get(s.t.Context(), fmt.Sprint(i))
			return err == nil && got.Status == saga.Completed && slices.Equal(got.Data.Steps, []string{"placed", "paid"})
		})
	}
	must(s.t, errors.Join(s.orders.Stop(s.t.Context()), s.payments.Stop(s.t.Context())))
	for _, stats := range []handlers.Stats{s.orders.Stats(), s.payments.Stats()} {
		if stats.Failures+stats.Poisoned > 0 {
			s.t.Errorf("attempts were spent: %+v", stats)
		}
	}
}
