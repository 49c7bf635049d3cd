package bustest_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type Note struct {
	N    int
	Text string `json:",omitempty"`
}

type Tally struct {
	Count int
	Text  string `json:",omitempty"`
}

const month = 30 * 24 * time.Hour

func expect[T comparable](w *bustest.World, what string, got, want T) {
	if got != want {
		w.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must(w *bustest.World, err error) {
	if err != nil {
		w.Fatalf("%v", err)
	}
}

func counter(work time.Duration, opts ...saga.Option) *handlers.HandlersContainer {
	c := handlers.NewContainer("counter")
	saga.Register(c, "tally", definition[Tally](func(d *saga.Definition[Tally]) {
		saga.StartedBy(d, func(Note) string { return "all" }, func(_ context.Context, s *saga.Instance[Tally], m Note) error {
			time.Sleep(work)
			s.Data.Count++
			s.Data.Text += m.Text
			return s.Send(Note{N: s.Data.Count}, "elsewhere")
		})
	}), opts...)
	return c
}

func countsEachOnce(work time.Duration, text string, opts ...saga.Option) func(*bustest.World) {
	return func(w *bustest.World) {
		w.Start(counter(work, opts...))
		for range 3 {
			w.Send(Note{Text: text}, "counter")
		}
		w.Settle()
		tally := bustest.Saga[Tally](w, "counter", "tally", "all").Data
		expect(w, "count", tally.Count, 3)
		expect(w, "text", len(tally.Text), 3*len(text))
		var sent []int
		for _, m := range bustest.Sent[Note](w) {
			sent = append(sent, m.Body.N)
		}
		slices.Sort(sent)
		expect(w, "sent", fmt.Sprint(sent), "[1 2 3]")
		expect(w, "poison", len(w.Poisoned()), 0)
	}
}

const largeState = "a large state and large bodies are stored once"

// guarantees hold in every schedule.
var guarantees = map[string]func(*bustest.World){
	"locked steps take effect once":      countsEachOnce(0, ""),
	"optimistic steps take effect once":  countsEachOnce(0, "", saga.Optimistic()),
	"steps longer than a lease are safe": countsEachOnce(40*time.Second, ""),
	largeState:                           countsEachOnce(0, strings.Repeat("x", 100<<10)),

	"a session keeps its order": func(w *bustest.World) {
		var firsts []int
		w.Start(serviceWith("log", func(_ *bus.Bus, m Note) error {
			if !slices.Contains(firsts, m.N) {
				firsts = append(firsts, m.N)
			}
			return nil
		}))
		for n := range 4 {
			w.Send(Note{N: n}, "log", bus.InSession("one"))
		}
		w.Settle()
		expect(w, "order", fmt.Sprint(firsts), "[0 1 2 3]")
	},

	"an event reaches the subscribers whose rules match": func(w *bustest.World) {
		got := map[string]bool{}
		rules := []string{"TRUE", "region = 'north'", "region = 'south'"}
		for i, name := range []string{"all", "north", "south"} {
			got[name] = false
			c := serviceWith(name, func(*bus.Bus, Note) error {
				got[name] = true
				return nil
			})
			c.Subscribe("news", handlers.Where(rules[i]))
			w.Start(c)
		}
		w.Publish(Note{}, "news", bus.WithHeader("region", "north"))
		w.Settle()
		expect(w, "reached", fmt.Sprint(got), "map[all:true north:true south:false]")
	},

	"a scheduled message comes no earlier, unless it is cancelled": func(w *bustest.World) {
		due, got := time.Now().Add(month), map[int]bool{}
		w.Start(serviceWith("alarm", func(_ *bus.Bus, m Note) error {
			expect(w, "early", time.Now().Before(due), false)
			got[m.N] = true
			return nil
		}))
		_, err := w.Client().Schedule(w.Context(), Note{N: 1}, "alarm", due)
		must(w, err)
		token, err := w.Client().Schedule(w.Context(), Note{N: 2}, "alarm", due)
		must(w, errors.Join(err, w.Client().Cancel(w.Context(), token)))
		w.Advance(month)
		w.Settle()
		expect(w, "handled", fmt.Sprint(got), "map[1:true]")
	},

	"a deferred message comes back when it is resumed": func(w *bustest.World) {
		var token bus.Token
		isResumed := false
		w.Start(serviceWith("desk", func(b *bus.Bus, _ Note) (err error) {
			if b.Message().Resumed {
				isResumed = true
			} else {
				token, err = b.Defer()
			}
			return err
		}))
		w.Send(Note{}, "desk")
		w.Advance(month)
		expect(w, "resumed early", isResumed, false)
		must(w, w.Client().Resume(w.Context(), token))
		w.Settle()
		expect(w, "resumed", isResumed, true)
	},

	"a message expires while its service is down": func(w *bustest.World) {
		w.Send(Note{N: 1}, "late", bus.WithTTL(time.Minute))
		w.Send(Note{N: 2}, "late")
		w.Advance(time.Hour)
		got := map[int]bool{}
		w.Start(serviceWith("late", func(_ *bus.Bus, m Note) error {
			got[m.N] = true
			return nil
		}))
		w.Settle()
		expect(w, "handled", fmt.Sprint(got), "map[2:true]")
	},

	"a request gets its reply or its failure": func(w *bustest.World) {
		w.Start(serviceWith("double", func(b *bus.Bus, m Note) error {
			if m.N < 0 {
				return errors.New("negative")
			}
			return b.Reply(Note{N: 2 * m.N})
		}))
		reply, err := sendonly.Request[Note](w.Context(), w.Client(), Note{N: 21}, "double")
		must(w, err)
		expect(w, "reply", reply.N, 42)
		w.Advance(month)
		_, err = sendonly.Request[Note](w.Context(), w.Client(), Note{N: -1}, "double")
		expect(w, "failed", errors.Is(err, sendonly.ErrRequestFailed), true)
	},

	"a group's event reaches each member once, and an alias finds its own": func(w *bustest.World) {
		count := func(_ context.Context, s *saga.Instance[Tally], _ Note) error {
			s.Data.Count++
			return nil
		}
		c := handlers.NewContainer("club", handlers.WithHistory())
		saga.Register(c, "member", definition[Tally](func(d *saga.Definition[Tally]) {
			saga.StartedBy(d, func(m Buy) string { return m.ID }, func(_ context.Context, s *saga.Instance[Tally], m Buy) error {
				return errors.Join(s.JoinGroup("all"), s.AddAlias("alias-"+m.ID))
			})
			saga.OnGroup(d, func(Note) string { return "all" }, count)
			saga.OnAlias(d, func(m Charge) string { return m.ID }, func(ctx context.Context, s *saga.Instance[Tally], _ Charge) error {
				return count(ctx, s, Note{})
			})
		}))
		w.Start(c)
		w.Send(Buy{ID: "a"}, "club")
		w.Send(Buy{ID: "b"}, "club")
		w.Settle()
		w.Send(Note{}, "club")
		w.Send(Charge{ID: "alias-b"}, "club")
		w.Settle()
		expect(w, "a", bustest.Saga[Tally](w, "club", "member", "a").Data.Count, 1)
		expect(w, "b", bustest.Saga[Tally](w, "club", "member", "b").Data.Count, 2)
		expect(w, "poison", len(w.Poisoned()), 0)
	},

	"a poisoned undo holds up the abort until it is retried": func(w *bustest.World) {
		isBankOpen := false
		w.Start(serviceWith("bank", func(*bus.Bus, Refund) error {
			if !isBankOpen {
				return errors.New("closed")
			}
			return nil
		}), shopWith(func(_ context.Context, s *saga.Instance[Purchase], m Buy) error {
			s.Abort("sold out")
			return s.Compensate(Refund(m), "bank")
		}, func(*saga.Definition[Purchase]) {}))
		w.Send(Buy{ID: "1"}, "shop", bus.WithID("buy"))
		w.Settle()
		expect(w, "status", bustest.Saga[Purchase](w, "shop", "purchase", "1").Status, saga.Compensating)
		poison := w.Poisoned()
		if len(poison) != 1 || poison[0].Body != `{"ID":"1"}` || poison[0].Error != "closed" || poison[0].Attempts != 20 {
			w.Fatalf("poison: %+v", poison)
		}
		isBankOpen = true
		w.RetryPoisoned()
		w.Settle()
		expect(w, "status", bustest.Saga[Purchase](w, "shop", "purchase", "1").Status, saga.Aborted)
		expect(w, "poison", len(w.Poisoned()), 0)
	},
}

var schedules = flag.Int("schedules", 60, "how many schedules to explore for each guarantee")

func TestGuarantees(t *testing.T) {
	for name, scenario := range guarantees {
		t.Run(name, func(t *testing.T) {
			bustest.Run(t, scenario)
			n := *schedules
			if name == largeState {
				n /= 20
			}
			bustest.Explore(t, scenario, bustest.WithSchedules(max(n, 1)))
		})
	}
}

func traceOf(t *testing.T, scenario func(*bustest.World), seed uint64) (trace string) {
	bustest.Explore(t, func(w *bustest.World) {
		scenario(w)
		trace = w.Trace()
	}, bustest.WithSeed(seed))
	return trace
}

func TestASeedAlwaysGivesTheSameTrace(t *testing.T) {
	for name, scenario := range guarantees {
		if name == largeState {
			continue
		}
		t.Run(name, func(t *testing.T) {
			traces := map[string]bool{}
			for seed := range uint64(*schedules / 2) {
				first := traceOf(t, scenario, seed)
				if second := traceOf(t, scenario, seed); second != first {
					t.Fatalf("seed %d gave\n%s\nand then\n%s", seed, first, second)
				}
				traces[first] = true
			}
			if len(traces) < 3 {
				t.Errorf("all the seeds gave only %d traces", len(traces))
			}
		})
	}
}

func TestEveryKindOfFaultHappens(t *testing.T) {
	missing := []string{
		"! duplicates", "! delays", "! holds", "! freezes", "! cannot reach storage", "! reading the store fails",
		"! the response to writing to the store is lost", "! the response to sending is lost",
		"! crashes before locking", "! crashes before writing to the store", "! crashes after writing to the store",
		"! crashes after sending", "! crashes before acknowledging",
	}
	for seed := uint64(1); seed <= 2000 && len(missing) > 0; seed++ {
		trace := traceOf(t, timeoutRacesPayment(true), seed)
		missing = slices.DeleteFunc(missing, func(fault string) bool { return strings.Contains(trace, fault) })
	}
	if len(missing) > 0 {
		t.Errorf("never seen: %q", missing)
	}
}
