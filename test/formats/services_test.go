package formats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

// The fixtures hold the names of these types, handlers and services.
type (
	Place struct {
		Key, Note string
		IsTimed   bool
	}
	Pay      struct{ Key, Note string }
	Paid     struct{}
	Refund   struct{ Key string }
	Late     struct{}
	Withdraw struct{ Key string }
	Scanned  struct{ Tracking string }
	Recalled struct{ Product string }
	Entry    struct{ Text string }
	Wake     struct{ Token bus.Token }
)

type order struct {
	Note  string
	Steps []string
}

const (
	// soon is a delay that the recording can wait out, since Storage Queues show
	// no hidden message.
	soon    = 3 * time.Second
	forGood = 100 * 365 * 24 * time.Hour
)

type orderSaga struct{}

func noted[M any](name string, then func(*saga.Instance[order])) saga.Step[order, M] {
	return func(_ context.Context, s *saga.Instance[order], _ M) error {
		s.Data.Steps = append(s.Data.Steps, name)
		if then != nil {
			then(s)
		}
		return nil
	}
}

func (orderSaga) Define(d *saga.Definition[order]) {
	saga.StartedByLookup(d, func(_ context.Context, _ bus.Metadata, m Place) (string, error) { return m.Key, nil }, place)
	saga.OnReply(d, noted[Paid]("paid", (*saga.Instance[order]).Complete))
	saga.OnTimeout(d, noted[Late]("late", nil))
	saga.OnAlias(d, func(m Scanned) string { return m.Tracking }, noted[Scanned]("scanned", nil))
	saga.OnGroup(d, func(m Recalled) string { return m.Product }, noted[Recalled]("recalled", nil))
	saga.On(d, func(m Withdraw) string { return m.Key }, noted[Withdraw]("withdrawn", func(s *saga.Instance[order]) { s.Abort("withdrawn") }))
}

func place(_ context.Context, s *saga.Instance[order], m Place) error {
	s.Data.Note, s.Data.Steps = m.Note, append(s.Data.Steps, "placed")
	if m.IsTimed {
		return errors.Join(s.SetTimeout(Late{}, soon, saga.TimeoutName("first")), s.AddAlias("parcel 1"), s.JoinGroup("teapot"))
	}
	return errors.Join(s.Compensate(Refund{m.Key}, "payments"), s.Send(Pay{m.Key, m.Note}, "payments"))
}

func orders(r *rig.Rig) *handlers.HandlersContainer {
	c := r.Container("orders", handlers.WithHistory(handlers.HistoryRetention(forGood)), handlers.WithPropagatedHeaders("Tenant"))
	saga.Register(c, "order", orderSaga{})
	return c
}

func payments(r *rig.Rig, seen *rig.List[string]) *handlers.HandlersContainer {
	c := r.Container("payments")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Pay) error {
		seen.Add(fmt.Sprintf("pay %s, %d bytes, tenant %q", m.Key, len(m.Note), b.Message().Headers["Tenant"]))
		return b.Reply(Paid{})
	}, handlers.Named("pay"))
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Refund) error {
		seen.Add("refund " + m.Key)
		return nil
	}, handlers.Named("refund"))
	return c
}

// audit has two handlers. While it is broken, the second fails or defers as an
// entry says.
func audit(r *rig.Rig, isBroken bool, seen *rig.List[string]) *handlers.HandlersContainer {
	c := r.Container("audit", handlers.WithDuplicateDetection(forGood))
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Entry) error {
		seen.Add("first " + m.Text)
		return nil
	}, handlers.Named("first"))
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Entry) error {
		seen.Add(fmt.Sprintf("second %s, attempt %d", m.Text, b.Message().Attempt))
		switch {
		case isBroken && m.Text == "poisoned":
			return bus.Permanent(errors.New("the books are closed"))
		case isBroken && m.Text == "retrying":
			return bus.RetryAfter(soon, errors.New("not now"))
		case isBroken && m.Text == "deferred":
			token, err := b.Defer()
			return errors.Join(err, b.Send(Wake{token}, "alarm"))
		}
		return nil
	}, handlers.Named("second"))
	return c
}

func alarm(r *rig.Rig) *handlers.HandlersContainer {
	c := r.Container("alarm")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Wake) error { return b.Resume(m.Token) })
	return c
}

func squares(r *rig.Rig, isBroken bool) *workqueue.Queue[int, int] {
	return workqueue.New("squares", func(_ context.Context, n int) (int, error) {
		if isBroken && n < 0 {
			return 0, bus.Permanent(errors.New("negative"))
		}
		return n * n, nil
	}, workqueue.WithBackend(r.Backend()), workqueue.WithMaxPollInterval(100*time.Millisecond))
}

func work[In, Out any](r *rig.Rig, q *workqueue.Queue[In, Out]) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	stopped := make(chan error)
	go func() { stopped <- q.Run(ctx) }()
	return func() {
		cancel()
		r.Must(<-stopped)
	}
}

// addJob finds a stored job again by its uniqueness key.
func addJob(r *rig.Rig, q *workqueue.Queue[int, int], key string, input int) string {
	id, err := q.Add(r.Context(), input, workqueue.WithUniqueKey(key, forGood))
	r.Must(err)
	return id
}
