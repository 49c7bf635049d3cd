package acceptance

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

var _ = scenarios(
	rig.Scenario{Name: "a reply returns to the sender with the correlation, the cause and the followed headers", Run: func(r *rig.Rig) {
		follow := handlers.WithPropagatedHeaders("X-Tenant-Id")
		asker, answerer := r.Container("asker", follow), r.Container("answerer", follow)
		handlers.RegisterFunc(asker, func(_ context.Context, b *bus.Bus, m Note) error {
			return b.Send(m, "answerer", bus.WithHeader("Odd \"name\": ü", "a\r\nb"))
		})
		answers, questions := rig.Collect[Answer](asker), rig.Collect[Note](answerer)
		handlers.RegisterFunc(answerer, func(_ context.Context, b *bus.Bus, m Note) error { return b.Reply(Answer(m)) })
		r.Start(asker, answerer)
		r.Send(Note{"hi"}, "asker", bus.WithID("first"), bus.WithHeader("x-tenant-id", "acme"), bus.WithHeader("Local", "1"))

		q, a := questions.Await(r, 1)[0], answers.Await(r, 1)[0]
		rig.Equal(r, "question", []string{q.Source, q.ReplyTo, q.CorrelationID, q.CausationID}, []string{"asker", "asker", "first", "first"})
		rig.Equal(r, "its headers", q.Headers, map[string]string{"X-Tenant-Id": "acme", "Odd \"name\": ü": "a\r\nb"})
		rig.Equal(r, "answer", []string{a.Msg.Text, a.Source, a.CorrelationID, a.CausationID}, []string{"hi", "answerer", "first", q.ID})
		rig.Equal(r, "its headers", a.Headers, map[string]string{"X-Tenant-Id": "acme"})
	}},

	rig.Scenario{Name: "a reply goes where the sender said, and with no address to poison at once", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error { return b.Reply(Answer(m)) })
		r.Start(c)
		r.Send(Note{"addressed"}, "notes", bus.WithReplyTo("Elsewhere"))
		r.Send(Note{"bare"}, "notes")
		r.Contains(string(r.Take("elsewhere", 1)[0]), "addressed")
		f := r.Poison("notes", 1)[0].Failure
		rig.Equal(r, "attempts", f.Attempts, 1)
		r.Contains(f.Error, "no reply address", "bus.WithReplyTo")
	}},

	rig.Scenario{Name: "a hook sees every outgoing message and a retry repeats the ids", Run: func(r *rig.Rig) {
		var seen rig.List[string]
		c := r.Container("notes", handlers.WithOutgoingHook(func(_ context.Context, m *bus.Outgoing) error {
			seen.Add(m.Service + m.Topic + " " + m.Type + " " + m.ID)
			m.Headers["Stamp"] = "seen"
			return nil
		}))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			err := errors.Join(b.Send(m, "other"), b.Send(m, "other"), b.Reply(m), b.Publish(m, "news"))
			if b.Message().Attempt == 1 {
				return errBroken
			}
			return err
		})
		other := r.Container("other")
		got := rig.Collect[Note](other)
		r.Start(c, other)
		r.Send(Note{}, "notes", bus.WithReplyTo("other"))

		for _, g := range got.Await(r, 3) {
			rig.Equal(r, "headers", g.Headers, map[string]string{"Stamp": "seen"})
		}
		all := seen.All()
		rig.Equal(r, "the retry's sends", all[4:], all[:4])
		rig.Equal(r, "different sends", len(slices.Compact(sorted(all))), 4)
	}},

	rig.Scenario{Name: "a delayed message is not handled early and holds up no other", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		var order rig.List[string]
		due := time.Now().Add(1500 * time.Millisecond)
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			if order.Add(m.Text); m.Text == "soon" && time.Now().Before(due) {
				r.Error("it came early")
			}
			return nil
		})
		r.Start(c)
		r.Send(Note{"in a month"}, "notes", bus.After(30*24*time.Hour))
		r.Send(Note{"in ten years"}, "notes", bus.At(time.Now().AddDate(10, 0, 0)))
		r.Send(Note{"soon"}, "notes", bus.At(due))
		r.Send(Note{"overdue"}, "notes", bus.At(time.Now().Add(-time.Hour)))
		rig.Equal(r, "handled", sorted(order.Await(r, 2)), []string{"overdue", "soon"})
	}},

	rig.Scenario{Name: "a delay longer than the transport allows is made in hops", Run: func(r *rig.Rig) {
		b := r.Intercepted(func(_ rig.Call, do func() error) error { return do() })
		inner := seam.Open(b)
		inner.Transport = shortDelays{inner.Transport}
		c := r.Container("notes", handlers.WithBackend(b), handlers.WithMaxAttempts(1))
		got := rig.Collect[Note](c)
		r.Start(c)
		due := time.Now().Add(2500 * time.Millisecond)
		r.Must(sendonly.New(b).Send(r.Context(), Note{}, "notes", bus.At(due)))
		rig.Equal(r, "attempt", got.Await(r, 1)[0].Attempt, 1)
		rig.Equal(r, "early", time.Now().Before(due), false)
	}},

	rig.Scenario{Name: "a prefix keeps environments apart", Run: func(r *rig.Rig) {
		staging := r.Open(backend.WithPrefix(r.Prefix + "b"))
		here, there := r.Container("notes"), r.Container("notes", handlers.WithBackend(staging))
		a, b := rig.Collect[Note](here), rig.Collect[Note](there)
		here.Subscribe("news")
		r.Start(here, there)
		r.Must(sendonly.New(staging).Publish(r.Context(), Note{"staging news"}, "news"))
		r.Must(sendonly.New(staging).Send(r.Context(), Note{"staging"}, "notes"))
		r.Send(Note{"live"}, "notes")
		a.Await(r, 1)
		b.Await(r, 1)
		r.Drain("notes", here)
		rig.Equal(r, "handled", [][]string{texts(a.All()), texts(b.All())}, [][]string{{"live"}, {"staging"}})
	}},

	rig.Scenario{Name: "a batch reports which messages failed and sends the rest", Run: func(r *rig.Rig) {
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if err := do(); err != nil || c.Name != "send" {
				return err
			}
			return transport.BatchError{nil, rig.ErrInjected, nil}
		})
		err := sendonly.New(b).SendBatch(r.Context(), []sendonly.Message{
			{Body: Note{"0"}, Service: "notes"}, {Body: Note{"1"}, Service: "no good"}, {Body: Note{"2"}, Service: "other"},
			{Body: 3, Service: "notes"}, {Body: Note{"4"}, Service: "notes"}, {Body: Note{"5"}},
		})
		outcomes, _ := errors.AsType[sendonly.BatchError](err)
		var failed []int
		for i, err := range outcomes {
			if err != nil {
				failed = append(failed, i)
			}
		}
		rig.Equal(r, "failed", failed, []int{1, 2, 3, 5})
		r.Take("notes", 2)
	}},
)

// shortDelays stands for a limit such as the seven days of Storage Queues.
type shortDelays struct{ transport.Transport }

func (s shortDelays) Limits() transport.Limits {
	return transport.Limits{MaxBytes: s.Transport.Limits().MaxBytes, MaxDelay: time.Second}
}

func TestThirtyDaysPassOnAQueueThatDelaysForSeven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.On(t, "memory")
		c := r.Container("notes", handlers.WithMaxPollInterval(time.Hour))
		got := rig.Collect[Note](c)
		r.Start(c)
		r.Send(Note{}, "notes", bus.After(30*24*time.Hour))
		time.Sleep(30*24*time.Hour - time.Second)
		rig.Equal(r, "handled a second before", len(got.All()), 0)
		time.Sleep(2 * time.Second)
		rig.Equal(r, "handled a second after", len(got.All()), 1)
	})
}

func TestPollingBacksOffToItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.On(t, "memory")
		var polls rig.List[time.Time]
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "receive" {
				polls.Add(time.Now())
			}
			return do()
		})
		r.Start(r.Container("notes", handlers.WithBackend(b), handlers.WithMaxPollInterval(10*time.Second)))
		time.Sleep(time.Hour)
		var pauses []time.Duration
		for all, i := polls.All(), 1; i < len(all); i++ {
			pauses = append(pauses, all[i].Sub(all[i-1]))
		}
		late := pauses[10:]
		if !slices.IsSorted(pauses[:8]) || pauses[0] > 100*time.Millisecond || slices.Min(late) < 8*time.Second || slices.Max(late) > 10*time.Second || slices.Min(late) == slices.Max(late) {
			t.Errorf("the pauses do not grow to a varied 10 s: %v", pauses)
		}
	})
}
