package acceptance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The second build of each type has a number where the first has text.
type (
	checkText   struct{ Key, Amount string }
	checkNumber struct {
		Key    string
		Amount int
	}
	checkOpen    struct{ Key, Amount string }
	checkDue     struct{}
	checkRetired struct{}
)

func (checkText) MessageName() string   { return "shop.Pay" }
func (checkNumber) MessageName() string { return "shop.Pay" }

// checkSaga keeps the amount of its starter, if that is the first build's.
type checkSaga[D any] struct {
	start func(*saga.Instance[D], checkOpen) error
	more  func(*saga.Definition[D])
}

func (c checkSaga[D]) Define(d *saga.Definition[D]) {
	saga.StartedBy(d, func(m checkOpen) string { return m.Key }, func(_ context.Context, s *saga.Instance[D], m checkOpen) error { return c.start(s, m) })
	if c.more != nil {
		c.more(d)
	}
}

func checkIdle[D, M any](context.Context, *saga.Instance[D], M) error { return nil }

func checkHandles[M any](r *rig.Rig, c *handlers.HandlersContainer) *handlers.HandlersContainer {
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m M) error {
		r.Errorf("a handler ran for %+v", m)
		return nil
	})
	return c
}

type checkable interface {
	Check(context.Context) (handlers.Report, error)
}

// checkFinds compares the findings in one place, each as "name: problem, count, example".
func checkFinds(r *rig.Rig, build checkable, place string, want ...string) handlers.Report {
	r.Helper()
	report, err := build.Check(r.Context())
	r.Must(err)
	var got []string
	for _, f := range report.Findings {
		if f.Place == place || place == "" {
			got = append(got, fmt.Sprintf("%s: %s, %d, %s", f.Name, f.Problem, f.Count, f.Example))
		}
	}
	if !slices.Equal(got, want) || report.OK() != (len(report.Findings) == 0) {
		r.Errorf("in %q, want %q in:\n%s", place, want, report)
	}
	return report
}

func checkInvoke(r *rig.Rig, c *handlers.HandlersContainer, starters ...checkOpen) {
	r.Helper()
	for _, m := range starters {
		r.Must(c.Invoke(r.Context(), m))
	}
	r.Stop(c)
}

// checkOrders is the first build: each order has text for data, and a timeout.
func checkOrders(r *rig.Rig, containerOpts []handlers.Option, opts ...saga.Option) *handlers.HandlersContainer {
	c := r.Container("orders", containerOpts...)
	saga.Register(c, "order", checkSaga[checkText]{
		start: func(s *saga.Instance[checkText], m checkOpen) error {
			if s.Data.Amount = m.Amount; m.Amount == "done" {
				s.Complete()
				return nil
			}
			return s.SetTimeout(checkDue{}, time.Hour)
		},
		more: func(d *saga.Definition[checkText]) { saga.OnTimeout(d, checkIdle[checkText, checkDue]) },
	}, opts...)
	return c
}

var _ = scenarios(
	rig.Scenario{Name: "check finds the running sagas and timeouts that a build cannot take on", Run: func(r *rig.Rig) {
		old := checkOrders(r, nil)
		checkInvoke(r, old, checkOpen{"a", "1"}, checkOpen{"b/ü", "x"}, checkOpen{"c", "panic"}, checkOpen{"d", strings.Repeat("x", 200<<10)}, checkOpen{"e", "done"})
		report := checkFinds(r, old, "")
		rig.Equal(r, "the counts", []int{report.Checked["running sagas"], report.Checked["pending timeouts"]}, []int{4, 4})

		build := func(name string, opts ...saga.Option) *handlers.HandlersContainer {
			c := r.Container("orders")
			saga.Register(c, name, checkSaga[checkNumber]{}, opts...)
			return c
		}
		report = checkFinds(r, build("order"), "running sagas", "order: does not decode, 4, a")
		r.Contains(report.String(), "raise saga.Version", `pending timeouts: acceptance.checkDue: no step (4, such as "order a")`)
		checkFinds(r, build("renamed"), "running sagas", "order: saga not registered, 4, a")

		migration := saga.Version(2, func(_ int, data json.RawMessage) (json.RawMessage, error) {
			if bytes.Contains(data, []byte("panic")) {
				panic("oh")
			} else if bytes.Contains(data, []byte("x")) {
				return nil, errors.New("no number")
			}
			return json.RawMessage(`{"Amount":1}`), nil
		})
		r.Contains(checkFinds(r, build("order", migration), "running sagas", "order: migration fails, 3, b/ü").String(), "no number")

		checkInvoke(r, checkOrders(r, nil, migration), checkOpen{"f", "2"})
		checkFinds(r, old, "running sagas", "order: written by a newer build, 1, f")
	}},

	rig.Scenario{Name: "check finds the undo messages that other services' sagas hold for a build", Run: func(r *rig.Rig) {
		orders := r.Container("orders")
		saga.Register(orders, "order", checkSaga[checkText]{start: func(s *saga.Instance[checkText], m checkOpen) error {
			return errors.Join(s.Compensate(checkText(m), "payments"), s.Compensate(checkRetired{}, "payments"), s.Compensate(checkRetired{}, "orders"))
		}})
		r.Start(orders)
		checkInvoke(r, orders, checkOpen{"a", "ten"}, checkOpen{"b", "ten"})

		checkFinds(r, checkHandles[checkRetired](r, checkHandles[checkText](r, r.Container("payments"))), "")
		checkFinds(r, checkHandles[checkNumber](r, r.Container("payments")), "pending undos",
			"acceptance.checkRetired: no handler, 2, orders order a", "shop.Pay: does not decode, 2, orders order a")
		checkFinds(r, orders, "", "acceptance.checkRetired: no handler, 2, orders order a")
	}},

	rig.Scenario{Name: "check finds queued, delayed and poisoned messages, or says that it cannot see them", Run: func(r *rig.Rig) {
		old := r.Container("payments")
		handlers.RegisterFunc(old, func(context.Context, *bus.Bus, checkText) error { return bus.Permanent(errors.New("no")) })
		r.Start(old)
		r.Send(checkText{Amount: "ten"}, "payments", bus.WithID("failed"))
		r.Enqueue("payments", []byte("\x1b[2Jno envelope"))
		r.Eventually("two poison messages", func() bool { return r.Depth("payments-poison") == 2 })
		r.Drain("payments", old)

		r.Send(checkNumber{Amount: 10}, "payments")
		r.Send(checkText{Amount: strings.Repeat("x", 100<<10)}, "payments", bus.WithID("large"))
		r.Send(checkRetired{}, "payments", bus.WithID("now"))
		r.Send(checkRetired{}, "payments", bus.WithID("later"), bus.After(time.Hour))
		token, err := r.Client().Schedule(r.Context(), checkRetired{}, "payments", time.Now().Add(time.Hour), bus.WithID("cancelled"))
		r.Must(errors.Join(err, r.Client().Cancel(r.Context(), token)))

		next := checkHandles[checkNumber](r, r.Container("payments"))
		switch r.Kind {
		case "rabbitmq":
			r.Contains(checkFinds(r, next, "").String(), "not seen: the poisoned messages (2,", "not seen: the queued messages (3,", "delivery count")
			return
		case "azure":
			r.Contains(checkFinds(r, next, "queued messages", "acceptance.checkRetired: no handler, 1, now", "shop.Pay: does not decode, 1, large").String(),
				"not seen: 2 of the queued messages")
		default:
			report := checkFinds(r, next, "queued messages", "acceptance.checkRetired: no handler, 2, later", "shop.Pay: does not decode, 1, large")
			rig.Equal(r, "what was not seen", report.Unseen, nil)
		}
		handlers.Alias[checkNumber](next, "acceptance.checkRetired")
		report := checkFinds(r, next, "queued messages", "shop.Pay: does not decode, 1, large")
		r.Contains(report.String(), `poisoned messages: shop.Pay: does not decode (1, such as "failed")`, "poisoned messages: sagabus.Unreadable: does not decode (1,")
		checkFinds(r, checkHandles[bus.Raw](r, r.Container("payments")), "queued messages")
	}},

	rig.Scenario{Name: "check finds messages in sessions, deferred messages and subscribed types", Run: func(r *rig.Rig) {
		old := r.Container("payments")
		old.Subscribe("shop")
		handlers.RegisterFunc(old, func(_ context.Context, b *bus.Bus, _ checkText) error {
			_, err := b.Defer()
			return err
		})
		r.Start(checkHandles[checkRetired](r, old))
		r.Send(checkText{Amount: "ten"}, "payments", bus.WithID("aside"))
		r.Eventually("a deferral", func() bool { return old.Stats().Handled == 1 })
		r.Drain("payments", old)
		r.Send(checkRetired{}, "payments", bus.WithID("first"), bus.InSession("s"))
		r.Send(checkRetired{}, "payments", bus.WithID("second"), bus.InSession("s"))
		checkFinds(r, old, "")

		next := checkHandles[checkNumber](r, r.Container("payments"))
		const aside, inSession = "shop.Pay: does not decode, 1, aside", "acceptance.checkRetired: no handler, 2, first"
		checkFinds(r, next, "", aside, inSession, "acceptance.checkRetired: no handler, 1, shop")
		// An event that is on its way is dropped once its type is unsubscribed.
		r.Publish(checkRetired{}, "shop")
		next.Unsubscribe("shop", "acceptance.checkRetired")
		checkFinds(r, next, "", aside, inSession)
	}},

	rig.Scenario{Name: "check finds what is encrypted with a key that a build lacks", Run: func(r *rig.Rig) {
		first, second := backend.Key{ID: "first", Secret: bytes.Repeat([]byte{1}, 32)}, backend.Key{ID: "second", Secret: bytes.Repeat([]byte{2}, 32)}
		with := func(keys ...backend.Key) []handlers.Option {
			return []handlers.Option{handlers.WithBackend(r.Open(backend.WithKeys(keys...)))}
		}
		r.Options = append(r.Options, backend.WithKeys(first))
		old := checkOrders(r, with(first))
		r.Start(old)
		checkInvoke(r, old, checkOpen{"a", "1"})
		r.Send(checkOpen{"b", "2"}, "orders", bus.InSession("s"))
		r.Send(checkOpen{"c", "3"}, "orders", bus.WithID("0"))

		checkFinds(r, checkOrders(r, with(second, first)), "")
		report := checkFinds(r, checkOrders(r, with(second)), "running sagas", "first: key missing, 1, a")
		r.Contains(report.String(), "messages in sessions: first: key missing (1,", "SAGABUS_KEYS")
		if r.Kind != "rabbitmq" {
			r.Contains(report.String(), "queued messages: first: key missing")
		}
		r.Contains(checkFinds(r, r.Container("payments", with(second)...), "").String(), `not seen: 1 of the sagas of orders, which may hold undo messages: they need the key "first"`)
	}},

	rig.Scenario{Name: "check finds the messages that wait behind a limit", Run: func(r *rig.Rig) {
		old := r.Container("payments")
		handlers.RegisterFunc(old, func(context.Context, *bus.Bus, checkText) error { return nil }, handlers.Limited(limitOneADay))
		r.Start(old)
		// One runs, the next one or two wait in the queue for their day, and the rest wait in the store.
		for range 10 {
			r.Send(checkText{Amount: "ten"}, "payments")
		}
		r.Eventually("messages behind the limit", func() bool { return checkFinds(r, old, "").Checked["messages behind limits"] >= 6 })
		r.Stop(old)
		report, err := checkHandles[checkNumber](r, r.Container("payments")).Check(r.Context())
		r.Must(err)
		r.Contains(report.String(), fmt.Sprintf("messages behind limits: shop.Pay: does not decode (%d,", report.Checked["messages behind limits"]))
		rig.Equal(r, "a finding for the limit's own notice", strings.Contains(report.String(), "sagabus."), false)
	}},

	rig.Scenario{Name: "check finds a message that its step takes only as a reply, and passes a cancelled timeout that nothing will read", Run: func(r *rig.Rig) {
		old := r.Container("orders")
		saga.Register(old, "order", checkSaga[checkText]{
			start: func(s *saga.Instance[checkText], m checkOpen) error {
				if m.Amount == "" {
					s.CancelTimeout(checkText{})
					return nil
				}
				return errors.Join(s.SetTimeout(checkText(m), time.Hour), s.Send(checkRetired{}, "orders", bus.InSession("s"), bus.WithID(m.Key)))
			},
			more: func(d *saga.Definition[checkText]) { saga.OnTimeout(d, checkIdle[checkText, checkText]) },
		})
		checkInvoke(r, old, checkOpen{"a", "ten"}, checkOpen{"b", "ten"}, checkOpen{Key: "b"})

		next := r.Container("orders")
		saga.Register(next, "order", checkSaga[checkText]{more: func(d *saga.Definition[checkText]) {
			saga.OnTimeout(d, checkIdle[checkText, checkNumber])
			saga.OnReply(d, checkIdle[checkText, checkRetired])
		}})
		report := checkFinds(r, next, "messages in sessions", "acceptance.checkRetired: no handler, 2, a")
		if r.Kind != "rabbitmq" && r.Kind != "azure" {
			r.Contains(report.String(), "queued messages: shop.Pay: does not decode (1,")
		}
	}},

	rig.Scenario{Name: "check finds open joins with no step", Run: func(r *rig.Rig) {
		build := func(join string) *handlers.HandlersContainer {
			c := r.Container("orders")
			saga.Register(c, "order", checkSaga[checkText]{
				start: func(s *saga.Instance[checkText], _ checkOpen) error { return s.Fork(join, checkRetired{}, "stock") },
				more:  func(d *saga.Definition[checkText]) { saga.OnJoin(d, join, checkIdle[checkText, saga.Joined]) },
			})
			return c
		}
		checkInvoke(r, build("picked"), checkOpen{Key: "a"}, checkOpen{Key: "b"})
		rig.Equal(r, "the open joins", checkFinds(r, build("picked"), "").Checked["open joins"], 2)
		checkFinds(r, build("packed"), "", "picked: no step, 2, order a")
	}},
)
