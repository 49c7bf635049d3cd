package bustest_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

func TestAStepShowsItsForks(t *testing.T) {
	s := bustest.NewInstance("1", Purchase{})
	if err := errors.Join(s.Fork("a", Note{N: 1}, "one"), s.Fork("b", Note{}, "two"), s.Send(Note{}, "three"), s.OpenJoin("c")); err != nil {
		t.Fatal(err)
	}
	forks := bustest.Forks[Note](s, "a")
	if len(forks) != 1 || forks[0].To != "one" || forks[0].Body.N != 1 {
		t.Errorf("got the forks %+v", forks)
	}
	if got := bustest.OutcomeOf(s).Joins; !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("got the joins %q", got)
	}
}

type (
	startChild struct{ Fate string }
	childsTurn struct{ Fate string }
	undoWork   struct{ Of string }
)

// family starts a parent that forks a plain part and a child for each fate. A child
// replies in both its steps, and one with the fate "waits" takes only the first.
func family(w *bustest.World, abortAfter time.Duration, fates ...string) (undone *[]string) {
	parent := handlers.NewContainer("parent")
	saga.Register(parent, "parent", definition[Tally](func(d *saga.Definition[Tally]) {
		saga.StartedBy(d, func(m Buy) string { return m.ID }, func(_ context.Context, s *saga.Instance[Tally], _ Buy) (err error) {
			for _, fate := range fates {
				err = errors.Join(err, s.Fork("all", startChild{fate}, "children"))
			}
			if abortAfter > 0 {
				err = errors.Join(err, s.SetTimeout(Overdue{}, abortAfter))
			}
			return errors.Join(err, s.Fork("all", Note{}, "children"), s.Compensate(undoWork{"parent"}, "children"))
		})
		saga.OnReply(d, func(_ context.Context, s *saga.Instance[Tally], _ Note) error {
			s.Data.Count++
			return nil
		})
		saga.OnJoin(d, "all", func(_ context.Context, s *saga.Instance[Tally], j saga.Joined) error {
			s.Data.Text += fmt.Sprintf("%d succeeded, %d failed, %d replies", j.Succeeded, len(j.Failed), s.Data.Count)
			return nil
		})
		saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[Tally], _ Overdue) error {
			s.Abort("too late")
			return nil
		})
	}))
	undone = new([]string)
	children := serviceWith("children", func(b *bus.Bus, m Note) error { return b.Reply(m) })
	handlers.RegisterFunc(children, func(_ context.Context, _ *bus.Bus, m undoWork) error {
		if !slices.Contains(*undone, m.Of) {
			*undone = append(*undone, m.Of)
		}
		return nil
	})
	saga.Register(children, "child", definition[Tally](func(d *saga.Definition[Tally]) {
		saga.StartedBy(d, func(m startChild) string { return m.Fate }, func(_ context.Context, s *saga.Instance[Tally], m startChild) error {
			if m.Fate == "poisoned" {
				return bus.Permanent(errors.New("no"))
			}
			err := errors.Join(s.Reply(Note{}), s.Compensate(undoWork{m.Fate}, "children"))
			if m.Fate == "completes" || m.Fate == "aborts" {
				err = errors.Join(err, s.SetTimeout(childsTurn(m), 0))
			}
			return err
		})
		saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[Tally], m childsTurn) error {
			if s.Complete(); m.Fate == "aborts" {
				s.Abort("no")
			}
			return s.ReplyToOriginator(Note{})
		})
	}))
	w.Start(parent, children)
	w.Send(Buy{ID: "1"}, "parent")
	return undone
}

// exploreJoins tries fewer schedules than the other guarantees get, since each has many messages.
func exploreJoins(t *testing.T, scenario func(*bustest.World)) {
	bustest.Run(t, scenario)
	bustest.Explore(t, scenario, bustest.WithSchedules(*joinSchedules))
}

var joinSchedules = flag.Int("join-schedules", 20, "how many schedules to explore for each guarantee of joins")

func TestAJoinCountsFailingChildrenOnceAndAfterTheirReplies(t *testing.T) {
	exploreJoins(t, func(w *bustest.World) {
		family(w, 0, "completes", "aborts", "poisoned")
		w.Settle()
		w.RetryPoisoned()
		w.Settle()
		expect(w, "the join's step", bustest.Saga[Tally](w, "parent", "parent", "1").Data.Text, "2 succeeded, 2 failed, 5 replies")
	})
}

func TestAnAbortedParentIsUndoneAfterEveryChildThatStarted(t *testing.T) {
	exploreJoins(t, func(w *bustest.World) {
		undone := family(w, time.Nanosecond, "waits", "waits too", "poisoned")
		w.Settle()
		w.Advance(time.Second)
		w.Settle()
		expect(w, "the parent", bustest.Saga[Tally](w, "parent", "parent", "1").Status, saga.Aborted)
		var want []string
		for _, key := range []string{"waits", "waits too"} {
			if child := bustest.Saga[Tally](w, "children", "child", key); child.Status != "" {
				expect(w, key, child.Status, saga.Aborted)
				want = append(want, key)
			}
		}
		slices.Sort((*undone)[:min(len(want), len(*undone))])
		expect(w, "the undos", fmt.Sprint(*undone), fmt.Sprint(append(want, "parent")))
	})
}
