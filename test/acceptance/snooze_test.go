package acceptance

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

const snoozeTime = 200 * time.Millisecond

// snoozeUntil cannot be read before its time, and says so in one of two ways.
type snoozeUntil struct {
	Until   time.Time
	Retries bool
}

func (m *snoozeUntil) UnmarshalJSON(text []byte) error {
	type plain snoozeUntil
	if err := json.Unmarshal(text, (*plain)(m)); err != nil || !time.Now().Before(m.Until) {
		return err
	}
	if m.Retries {
		return bus.RetryAfter(time.Until(m.Until), errBroken)
	}
	return bus.Snooze(time.Until(m.Until))
}

// snoozer snoozes twice, and checks that it was left alone meanwhile.
type snoozer struct{ runs rig.List[time.Time] }

func (s *snoozer) run() error {
	if s.runs.Add(time.Now()) < 3 {
		return fmt.Errorf("not yet: %w", bus.Snooze(snoozeTime))
	}
	return nil
}

func (s *snoozer) check(r *rig.Rig) {
	r.Helper()
	runs := s.runs.Await(r, 3)
	if len(runs) != 3 || runs[1].Sub(runs[0]) < snoozeTime || runs[2].Sub(runs[1]) < snoozeTime {
		r.Errorf("the runs were at %v", runs)
	}
}

var _ = scenarios(
	rig.Scenario{Name: "a snooze in a handler, a step or a job spends no attempt and has no effect", Run: func(r *rig.Rig) {
		var handler, step, job snoozer
		c := sagaOn(r.Container("orders", handlers.WithMaxAttempts(1)), sagaAct(func(context.Context, *sagaInstance, string) error { return step.run() }))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			r.Must(b.Send(sagaOut{fmt.Sprint(len(handler.runs.All()), b.Message().Attempt)}, "orders"))
			return handler.run()
		})
		sent := rig.Collect[sagaOut](c)
		r.Start(c)
		q, _ := jobsWorker(r, func(context.Context, int) (int, error) { return 1, job.run() }, workqueue.WithMaxRetries(0))
		r.Send(Note{}, "orders")
		r.Send(sagaStart{Key: "k", Note: "start"}, "orders")
		rig.Equal(r, "the job's attempts", jobsAwait(r, q, jobsAdd(r, q, 0), workqueue.Completed).Attempts, 1)
		sagaLogIs(r, "k", "start")
		rig.Equal(r, "the earlier runs and the attempt", sent.Await(r, 1)[0].Msg.Note, "2 1")
		for _, s := range []*snoozer{&handler, &step, &job} {
			s.check(r)
		}
		rig.Equal(r, "failures", c.Stats().Failures, 0)
	}},
)

func TestSnooze(t *testing.T) {
	for _, opts := range [][]handlers.HandlerOption{nil, {handlers.LimitedBy(limitOneAtATime, func(snoozeUntil) string { return "" })}} {
		limitOnVirtualTime(t, "a type's own UnmarshalJSON snoozes or retries", func(r *rig.Rig) {
			until := time.Now().Add(time.Minute)
			var attempts rig.List[string]
			c := r.Container("notes")
			handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m snoozeUntil) error {
				attempts.Add(fmt.Sprint(m.Retries, b.Message().Attempt))
				return nil
			}, opts...)
			r.Start(c)
			q, _ := jobsWorker(r, func(context.Context, snoozeUntil) (int, error) { return 0, nil })
			var ids []string
			for _, retries := range []bool{false, true} {
				r.Send(snoozeUntil{until, retries}, "notes")
				ids = append(ids, jobsAdd(r, q, snoozeUntil{until, retries}))
			}
			rig.Equal(r, "attempts", sorted(attempts.Await(r, 2)), []string{"false 1", "true 2"})
			for i, id := range ids {
				rig.Equal(r, "the job's attempts", jobsAwait(r, q, id, workqueue.Completed).Attempts, i+1)
			}
		})
	}
	limitOnVirtualTime(t, "a session waits for its snoozing message, also past the queue's longest delay", func(r *rig.Rig) {
		const month = 30 * 24 * time.Hour
		began := time.Now()
		var handled rig.List[string]
		c := r.Container("notes", handlers.WithMaxAttempts(1))
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			switch {
			case m.Text == "for ever":
				return bus.Snooze(math.MaxInt64)
			case m.Text == "first" && time.Since(began) < time.Hour:
				return bus.Snooze(month)
			}
			handled.Add(m.Text)
			return nil
		})
		r.Send(Note{"for ever"}, "notes")
		r.Send(Note{"first"}, "notes", bus.InSession("k"))
		r.Send(Note{"second"}, "notes", bus.InSession("k"))
		for range 3 {
			rig.Equal(r, "handled early", len(handled.All()), 0)
			r.Start(c)
			time.Sleep(time.Second)
			r.Stop(c)
			time.Sleep(month / 3)
		}
		r.Start(c)
		rig.Equal(r, "order", handled.Await(r, 2), []string{"first", "second"})
		rig.Equal(r, "poison", r.Depth("notes-poison"), 0)
	})
}
