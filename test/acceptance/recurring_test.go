package acceptance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type tick struct {
	Due     time.Time
	Padding string
}

func tickAt(due time.Time) tick { return tick{Due: due} }

// clockwork is the service "clock", in any number of processes and builds.
type clockwork struct {
	*rig.Rig
	got     rig.List[rig.Got[tick]]
	padding string
	options []handlers.Option
}

// process returns a container that has the schedule "beat", unless the spec is empty.
func (k *clockwork) process(b *backend.Backend, spec string, opts ...handlers.RecurringOption) *handlers.HandlersContainer {
	c := k.Container("clock", append(slices.Clip(k.options), handlers.WithBackend(b))...)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m tick) error {
		k.got.Add(rig.Got[tick]{Msg: m, Metadata: b.Message()})
		return nil
	})
	if spec != "" {
		handlers.Recurring(c, "beat", spec, func(due time.Time) tick { return tick{due, k.padding} }, opts...)
	}
	return c
}

func (k *clockwork) start(spec string, opts ...handlers.RecurringOption) *handlers.HandlersContainer {
	c := k.process(k.Open(), spec, opts...)
	k.Start(c)
	return c
}

// dues returns the due times that were handled, in order.
func (k *clockwork) dues() (dues []time.Time) {
	for _, got := range k.got.All() {
		dues = append(dues, got.Msg.Due)
	}
	slices.SortFunc(dues, time.Time.Compare)
	return dues
}

func (k *clockwork) listed() admin.Schedule {
	k.Helper()
	schedules, err := admin.New(k.Backend()).Schedules(k.Context(), "clock")
	k.Must(err)
	if len(schedules) != 1 {
		k.Fatalf("the schedules are %+v", schedules)
	}
	return schedules[0]
}

// finish stops the processes, and handles what they have sent with one that sends no more.
func (k *clockwork) finish(containers ...*handlers.HandlersContainer) {
	for _, c := range containers {
		k.Stop(c)
	}
	last, reader := k.listed().Last, k.start("")
	k.Eventually("the last tick", func() bool { return slices.ContainsFunc(k.dues(), last.Equal) })
	k.Drain("clock", reader)
}

// expectEachSecondOnce checks for gaps and doubles.
func (k *clockwork) expectEachSecondOnce() {
	k.Helper()
	dues := k.dues()
	for i, due := range dues {
		if !due.Equal(dues[0].Add(time.Duration(i) * time.Second)) {
			k.Fatalf("the due times are %v", dues)
		}
	}
}

// diesAtFirstTick returns a back end whose process dies in the send of its first tick.
func diesAtFirstTick(r *rig.Rig, afterSending bool) (b *backend.Backend, isDead func() bool) {
	var dead atomic.Bool
	return r.Intercepted(func(c rig.Call, do func() error) error {
		switch {
		case c.Name == "receive" || dead.Load():
			return rig.ErrInjected
		case c.Name != "send":
			return do()
		}
		if afterSending {
			r.Must(do())
		}
		dead.Store(true)
		return rig.ErrInjected
	}), dead.Load
}

// abandon ends a container whose back end no longer answers.
func abandon(r *rig.Rig, c *handlers.HandlersContainer) { _ = c.Stop(r.Context()) }

func recurringSurvivesAKill(afterSending bool, padding int) func(*rig.Rig) {
	return func(r *rig.Rig) {
		k := &clockwork{Rig: r, padding: strings.Repeat("x", padding)}
		b, isDead := diesAtFirstTick(r, afterSending)
		victim := k.process(b, "@every 1s", handlers.CatchUp())
		r.Must(victim.Start(r.Context()))
		r.Eventually("the kill", isDead)
		abandon(r, victim)
		inDoubt := k.listed().Last

		// It takes no message, so the second copy is sent before the first can arrive.
		sender := k.process(r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "receive" {
				return rig.ErrInjected
			}
			return do()
		}), "@every 1s", handlers.CatchUp())
		r.Start(sender)
		r.Eventually("a later tick", func() bool { return k.listed().Last.After(inDoubt) })
		r.Stop(sender)
		k.finish()
		k.expectEachSecondOnce()
		rig.Equal(r, "the first due time", k.dues()[0].Equal(inDoubt), true)
		rig.Equal(r, "poison", r.Depth("clock-poison"), 0)
	}
}

type tickSaga struct{}

func (tickSaga) Define(d *saga.Definition[tick]) {
	saga.StartedBy(d, func(m tick) string { return m.Due.Format(time.RFC3339) }, func(_ context.Context, s *saga.Instance[tick], m tick) error {
		s.Data = m
		return s.Send(m, "audit")
	})
}

// billingSaga ends at once, so only a tick's identity keeps it from billing a time again.
type billingSaga struct{}

func (billingSaga) Define(d *saga.Definition[tick]) {
	saga.StartedBy(d, func(m tick) string { return m.Due.Format(time.RFC3339) }, func(_ context.Context, s *saga.Instance[tick], m tick) error {
		s.Complete()
		return s.Send(m, "audit")
	})
}

var _ = scenarios(
	rig.Scenario{Name: "recurring: three processes send one tick for each due time", Run: func(r *rig.Rig) {
		k, began := &clockwork{Rig: r}, time.Now()
		processes := []*handlers.HandlersContainer{k.start("@every 1s"), k.start("@every 1s"), k.start("@every 1s")}
		k.got.Await(r, 3)
		k.finish(processes...)
		k.expectEachSecondOnce()
		rig.Equal(r, "a tick for the past", k.dues()[0].Before(began), false)
		for _, got := range k.got.All() {
			id := "clock:beat:" + got.Msg.Due.Format(time.RFC3339)
			rig.Equal(r, "id, conversation, cause and source", []string{got.ID, got.CorrelationID, got.CausationID, got.Source}, []string{id, id, "", "clock"})
			rig.Equal(r, "sent early", got.SentAt.Before(got.Msg.Due), false)
		}
	}},
	rig.Scenario{Name: "recurring: a kill before the send loses no tick", Run: recurringSurvivesAKill(false, 0)},
	rig.Scenario{Name: "recurring: a kill after the send doubles no tick", Run: recurringSurvivesAKill(true, 0)},
	rig.Scenario{Name: "recurring: a dropped copy of a large tick leaves the other its body", Run: recurringSurvivesAKill(true, 70_000)},

	rig.Scenario{Name: "recurring: a tick that has arrived is not sent again for its dead sender", Run: func(r *rig.Rig) {
		k := &clockwork{Rig: r}
		b, isDead := diesAtFirstTick(r, true)
		victim := k.process(b, "@every 1s", handlers.CatchUp())
		r.Must(victim.Start(r.Context()))
		r.Eventually("the kill", isDead)
		abandon(r, victim)
		k.finish()
		successor := k.start("@every 1s", handlers.CatchUp())
		k.got.Await(r, 2)
		k.finish(successor)
		k.expectEachSecondOnce()
	}},

	rig.Scenario{Name: "recurring: a schedule starts a saga, and an operator fires it", Run: func(r *rig.Rig) {
		c, audit := r.Container("clock"), r.Container("audit")
		saga.Register(c, "run", tickSaga{})
		handlers.Recurring(c, " Leap-Day ", "CRON_TZ=Asia/Tokyo 0 0 29 2 *", tickAt)
		got := rig.Collect[tick](audit)
		r.Start(c, audit)
		operator := admin.New(r.Backend())
		before, err := operator.Schedules(r.Context())
		r.Must(err)
		rig.Equal(r, "the listing", []any{len(before), before[0].Name, before[0].Status, before[0].Last.IsZero(), before[0].Next.Format("01-02 15:04 -07")},
			[]any{1, "leap-day", "active", true, "02-29 00:00 +09"})

		id, err := operator.FireSchedule(r.Context(), "Clock", "LEAP-DAY", time.Date(2020, 2, 28, 15, 0, 0, 0, time.UTC))
		r.Must(err)
		rig.Equal(r, "the conversation", got.Await(r, 1)[0].CorrelationID, id)
		_, err = saga.NewReader[tick](r.Backend(), "clock", "run").Get(r.Context(), "2020-02-29T00:00:00+09:00")
		r.Must(err)
		after, err := operator.Schedules(r.Context())
		r.Must(err)
		rig.Equal(r, "the regular times", after[0].Last.IsZero() && after[0].Next.Equal(before[0].Next), true)
		for _, typo := range [][2]string{{"clock", "leap"}, {"clok", "leap-day"}, {"audit", "leap-day"}} {
			_, err = operator.FireSchedule(r.Context(), typo[0], typo[1], time.Time{})
			rig.Equal(r, "not found", errors.Is(err, admin.ErrNotFound), true)
		}
	}},

	rig.Scenario{Name: "recurring: a saga takes a due time once, however often it is fired", Run: func(r *rig.Rig) {
		// One message at a time, so that a tick's saga has finished before the next tick is seen.
		c, audit := r.Container("clock", handlers.WithConcurrency(1)), r.Container("audit")
		saga.Register(c, "bill", billingSaga{})
		handlers.Recurring(c, "beat", "@every 1s", tickAt)
		ticks, bills := rig.Collect[tick](c), rig.Collect[tick](audit)
		r.Start(c, audit)
		regular := ticks.Await(r, 1)[0]
		for _, due := range []time.Time{regular.Msg.Due, regular.Msg.Due.Add(time.Millisecond).In(time.FixedZone("", 3600))} {
			id, err := admin.New(r.Backend()).FireSchedule(r.Context(), "clock", "beat", due)
			r.Must(err)
			rig.Equal(r, "the id", id, regular.ID)
		}
		ofThatTime := func(all []rig.Got[tick]) map[string]int {
			ids := map[string]int{}
			for _, got := range all {
				if got.Msg.Due.Equal(regular.Msg.Due) {
					ids[got.ID]++
				}
			}
			return ids
		}
		r.Eventually("both firings", func() bool { return ofThatTime(ticks.All())[regular.ID] >= 3 })
		later := time.Now()
		r.Eventually("a later bill", func() bool {
			return slices.ContainsFunc(bills.All(), func(got rig.Got[tick]) bool { return got.Msg.Due.After(later) })
		})
		rig.Equal(r, "different bills for that time", len(ofThatTime(bills.All())), 1)
	}},

	rig.Scenario{Name: "recurring: a change holds against an old build that restarts, until it is rolled back", Run: func(r *rig.Rig) {
		k := &clockwork{Rig: r}
		const old, changed = "0 0 29 2 *", "@every 1s"
		first, deployed := k.start(old), time.Now()
		newer := k.start(changed)
		r.Stop(first)
		restarted := k.start(old)
		rig.Equal(r, "the spec in force", k.listed().Spec, changed)
		k.got.Await(r, len(k.got.All())+2)
		rig.Equal(r, "changes", strings.Count(r.Log.String(), "a schedule has changed"), 1)
		r.Stop(newer)
		r.Eventually("the rollback", func() bool { return k.listed().Spec == old })
		k.finish(restarted)
		k.expectEachSecondOnce()
		rig.Equal(r, "a tick for the past", k.dues()[0].Before(deployed), false)
	}},

	rig.Scenario{Name: "recurring: a pause holds ticks back, and a purge does not end them", Run: func(r *rig.Rig) {
		k, operator := &clockwork{Rig: r}, admin.New(r.Backend())
		r.Stop(k.start(""))
		r.Must(operator.Pause(r.Context(), "clock"))
		c := k.start("@every 1s", handlers.CatchUp())
		owed := k.listed().Next
		r.Eventually("two missed times", func() bool { return time.Since(owed) > 1200*time.Millisecond })
		rig.Equal(r, "status and queue", []any{k.listed().Status, k.listed().Last.IsZero(), r.Depth("clock")}, []any{"paused", true, 0})
		_, err := operator.Purge(r.Context(), "clock")
		r.Must(errors.Join(err, operator.Resume(r.Context(), "clock")))
		k.got.Await(r, 3)
		k.finish(c)
		k.expectEachSecondOnce()
		rig.Equal(r, "the first due time", k.dues()[0].Equal(owed), true)
	}},

	rig.Scenario{Name: "recurring: Start reports every mistake", Run: func(r *rig.Rig) {
		c := r.Container("clock")
		rig.Collect[tick](c)
		handlers.Recurring(c, "never", "0 0 30 2 *", tickAt)
		handlers.Recurring(c, "short", "0 0 *", tickAt)
		handlers.Recurring(c, "no name", "@daily", tickAt)
		handlers.Recurring(c, "twice", "@daily", tickAt)
		handlers.Recurring(c, "Twice", "@hourly", tickAt)
		handlers.Recurring[tick](c, "empty", "@daily", nil)
		handlers.Recurring(c, "unheard", "@daily", func(time.Time) tickSaga { return tickSaga{} })
		r.Contains(c.Start(r.Context()).Error(), `never has the spec "0 0 30 2 *": no such time`, "five fields", "not a schedule name",
			`two schedules are named "twice"`, "no function", "unheard sends acceptance.tickSaga")

		k := &clockwork{Rig: r}
		r.Contains(k.process(backend.New(memory.NewTransport(), nil, nil), "@daily").Start(r.Context()).Error(), "Recurring needs a store", "SAGABUS_STORE_URL")
		schedules, err := admin.New(r.Backend()).Schedules(r.Context())
		r.Must(err)
		rig.Equal(r, "stored schedules", len(schedules), 0)
	}},
)
