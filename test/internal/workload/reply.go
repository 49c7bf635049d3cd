package workload

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

type answered struct{ At time.Time }

// askingSaga reports how long each answer was on its way.
type askingSaga chan time.Duration

func (took askingSaga) Define(d *saga.Definition[struct{}]) {
	saga.StartedBy(d, func(m place) string { return strconv.Itoa(m.Number) }, func(_ context.Context, s *saga.Instance[struct{}], m place) error {
		return s.Send(pay(m), paymentService)
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[struct{}], m answered) error {
		took <- time.Since(m.At)
		s.Complete()
		return nil
	})
}

// SlowestReply has a saga ask n questions, one after the other, and each is answered after
// 10 to 11 idle seconds. It returns the longest time from an answer's send to its step.
func SlowestReply(tb testing.TB, asker, answerer *backend.Backend, n int) (slowest time.Duration) {
	took := make(askingSaga, n)
	orders, payments := Container(asker, OrderService), Container(answerer, paymentService)
	saga.Register(orders, sagaName, took)
	handlers.RegisterFunc(payments, func(_ context.Context, b *bus.Bus, _ pay) error {
		time.Sleep(10*time.Second + rand.N(time.Second))
		return b.Reply(answered{time.Now()})
	})
	start(tb, orders)
	start(tb, payments)
	for number := range n {
		Must(tb, sendonly.New(asker).Send(tb.Context(), place(NewMessage(number)), OrderService))
		select {
		case d := <-took:
			slowest = max(slowest, d)
		case <-time.After(patience):
			tb.Fatal("a reply never came")
		}
	}
	return slowest
}
