package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

func TestHandlersSeeVirtualTime(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		began := time.Now()
		var seen []time.Duration
		w.Start(serviceWith("clock", func(*bus.Bus, Note) error {
			seen = append(seen, time.Since(began))
			return nil
		}))
		for _, delay := range []time.Duration{month, 0, time.Hour, month + time.Second} {
			w.Send(Note{}, "clock", bus.After(delay))
		}
		expect(w, "before waiting", len(seen), 0)
		w.Settle()
		expect(w, "time to settle", time.Since(began), 0)
		w.Advance(month)
		expect(w, "time", time.Since(began), month)
		expect(w, "handled at", fmt.Sprint(seen), "[0s 1h0m0s 720h0m0s]")
	})
}

func TestSettleSitsOutRetriesButNotLongOnes(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		attempts := 0
		w.Start(serviceWith("flaky", func(b *bus.Bus, _ Note) error {
			if attempts = b.Message().Attempt; attempts == 3 {
				return bus.RetryAfter(24*time.Hour, errors.New("tomorrow"))
			}
			return errors.Join(b.Send(Note{}, "elsewhere"), errors.New("not now"))
		}))
		w.Send(Note{}, "flaky")
		w.Settle()
		expect(w, "attempts", attempts, 3)
		w.Advance(month)
		expect(w, "poison", len(w.Poisoned()), 1)
		expect(w, "sends of failed attempts", len(bustest.Sent[bus.Raw](w)), 0)
	})
}

func TestAMissingSagaHasNoStatus(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		expect(w, "status", bustest.Saga[Tally](w, "counter", "tally", "none").Status, saga.Status(""))
	})
}

func TestGatherCollectsFromATemporarySubscriber(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		for n, name := range []string{"lasting", "temporary-one"} {
			c := serviceWith(name, func(b *bus.Bus, _ Note) error { return b.Reply(Note{N: n + 1}) })
			c.Subscribe("roll-call")
			w.Start(c)
		}
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		sum := 0
		for reply, err := range sendonly.Gather[Note](ctx, sendonly.New(w.Backend()), Note{}, "roll-call") {
			must(w, err)
			sum += reply.N
		}
		expect(w, "sum", sum, 3)
	})
}

func TestConcurrencyOfOneHoldsInEverySchedule(t *testing.T) {
	bustest.Explore(t, func(w *bustest.World) {
		running := 0
		w.Start(serviceWith("single", func(*bus.Bus, Note) error {
			running++
			expect(w, "running", running, 1)
			time.Sleep(time.Second)
			running--
			return nil
		}, handlers.WithConcurrency(1)))
		w.Send(Note{}, "single")
		w.Send(Note{}, "single")
		w.Settle()
	}, bustest.WithSchedules(50))
}

func TestMistakesAreNamed(t *testing.T) {
	ignore := func(*bus.Bus, Note) error { return nil }
	for want, scenario := range map[string]func(*bustest.World){
		"is not a service name": func(w *bustest.World) { w.Send(Note{}, "no such") },
		"cannot start":          func(w *bustest.World) { w.Start(serviceWith("x", ignore)) },
		"started twice":         func(w *bustest.World) { c := serviceWith("twin", ignore); w.Start(c, c) },
		"is not running":        func(w *bustest.World) { w.Stop(serviceWith("idle", ignore)) },
		"cannot go back":        func(w *bustest.World) { w.Advance(-time.Second) },
		"panic: oops":           func(*bustest.World) { panic("oops") },
		"cannot be a message":   func(w *bustest.World) { bustest.Sent[string](w) },
		"called FailNow":        func(w *bustest.World) { w.FailNow() },
		"nobody answers": func(w *bustest.World) {
			_, _ = sendonly.Request[Note](context.Background(), w.Client(), Note{}, "nobody")
		},
		"a handler still waits": func(w *bustest.World) {
			w.Start(serviceWith("stuck", func(*bus.Bus, Note) error {
				<-w.Context().Done()
				return nil
			}))
			w.Send(Note{}, "stuck")
			w.Settle()
		},
		"from a handler": func(w *bustest.World) {
			w.Start(serviceWith("strict", func(*bus.Bus, Note) error {
				w.Fatalf("from a handler")
				return nil
			}))
			w.Send(Note{}, "strict")
			w.Settle()
		},
		"never settle": func(w *bustest.World) {
			w.Start(serviceWith("hopeless", func(*bus.Bus, Note) error { return errors.New("no") }, handlers.WithMaxAttempts(1e6)))
			w.Send(Note{}, "hopeless")
			w.Settle()
		},
	} {
		t.Run(want, func(t *testing.T) {
			found := bustest.Find(t, scenario, bustest.WithSeed(1))
			if found == nil || !strings.Contains(found.Reason, want) || strings.Count(found.Trace, "\n") > 201 {
				t.Errorf("got %v", found)
			}
		})
	}
}

func TestATraceKeepsUsersTextOnItsLine(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		w.Logf("%s", "a\tb\n\x1b[2J100%d")
		w.Send(Note{Text: strings.Repeat("é", 1000)}, "elsewhere")
		want := "0s  test  a b  [2J100%d\n" +
			`0s  test  sends bustest_test.Note #1 to elsewhere {"N":0,"Text":"` + strings.Repeat("é", 85) + "…\n"
		expect(w, "trace", w.Trace(), want)
	})
}

// The tests that must fail run in a process of their own.
func TestAFailurePrintsTheFlow(t *testing.T) {
	const variable = "BUSTEST_FAIL"
	if os.Getenv(variable) != "" {
		t.Run("run", func(t *testing.T) {
			bustest.Run(t, func(w *bustest.World) {
				w.Send(Note{N: 7}, "elsewhere")
				t.Fatal("through the test's own T")
			})
		})
		t.Run("explore", func(t *testing.T) { bustest.Explore(t, chargesTwice(false)) })
		t.Run("options", func(t *testing.T) { bustest.Explore(t, chargesTwice(true), bustest.WithSchedules(0)) })
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	out, err := child.CombinedOutput()
	for _, want := range []string{`to elsewhere {"N":7}`, "charged 2 times", "takes bustest_test.Charge #1", "pass bustest.WithSeed(", "at least 1 to WithSchedules"} {
		if err == nil || !strings.Contains(string(out), want) {
			t.Fatalf("want a failure with %q, got %v:\n%s", want, err, out)
		}
	}
}
