package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type (
	historyPlace   struct{ Key string }
	historyCancel  struct{ Key string }
	historyCharge  struct{}
	historyCharged struct{}
	historyLate    struct{}
	historyNote    struct{ Text string }
	historyOrder   struct{ Stage string }
	historySaga    struct{}
)

func (historySaga) Define(d *saga.Definition[historyOrder]) {
	type instance = saga.Instance[historyOrder]
	saga.StartedBy(d, func(m historyPlace) string { return m.Key }, func(_ context.Context, s *instance, _ historyPlace) error {
		s.Data.Stage = "placed"
		s.Logger().Info("placing")
		return errors.Join(s.Send(historyCharge{}, "payments"), s.SetTimeout(historyLate{}, time.Hour))
	})
	saga.OnReply(d, func(_ context.Context, s *instance, _ historyCharged) error {
		s.Data.Stage = "paid"
		return nil
	})
	saga.OnTimeout(d, func(context.Context, *instance, historyLate) error { return nil })
	saga.On(d, func(m historyCancel) string { return m.Key }, func(_ context.Context, s *instance, _ historyCancel) error {
		s.Data.Stage = "cancelled"
		s.Complete()
		return nil
	})
}

// startHistoryShop starts a saga, and a payment handler that fails once.
func startHistoryShop(r *rig.Rig) {
	orders, payments := r.Container("orders", handlers.WithHistory()), r.Container("payments", handlers.WithHistory())
	saga.Register(orders, "order", historySaga{}, saga.EarlyWait(0))
	orders.Subscribe("cancellations")
	handlers.RegisterFunc(payments, func(_ context.Context, b *bus.Bus, _ historyCharge) error {
		if b.Logger().Warn("charging", "try", b.Message().Attempt); b.Message().Attempt == 1 {
			return errors.New("the bank is closed")
		}
		return b.Reply(historyCharged{})
	}, handlers.Named("charge"))
	r.Start(orders, payments)
}

func awaitHistory(r *rig.Rig, n int, read func() ([]history.Record, error)) (runs []history.Record) {
	r.Helper()
	r.Eventually(fmt.Sprint(n, " history records"), func() bool {
		var err error
		runs, err = read()
		r.Must(err)
		return len(runs) >= n
	})
	return runs
}

func historyOfConversation(r *rig.Rig, id string, n int) []history.Record {
	r.Helper()
	return awaitHistory(r, n, func() ([]history.Record, error) { return history.Conversation(r.Context(), r.Storage(), id, 0) })
}

func historyOfService(r *rig.Rig, service string, n int) []history.Record {
	r.Helper()
	return awaitHistory(r, n, func() ([]history.Record, error) {
		return history.Recent(r.Context(), r.Storage(), service, history.Query{})
	})
}

func historyStory(runs []history.Record) (story []string) {
	for _, run := range runs {
		_, name, _ := strings.Cut(run.Message.Type, ".")
		story = append(story, strings.TrimSpace(fmt.Sprintf("%s %s %s %s %s", run.Service, name, run.Outcome, run.Saga.Status, run.Saga.Data.JSON)))
	}
	return story
}

var _ = scenarios(rig.Scenario{Name: "history shows a conversation across services with causes, logs and states", Run: func(r *rig.Rig) {
	startHistoryShop(r)
	r.Send(historyPlace{Key: "42"}, "orders", bus.WithID("first: one"))
	runs := historyOfConversation(r, "first: one", 4)
	rig.Equal(r, "the runs", historyStory(runs), []string{
		`orders historyPlace handled running {"Stage":"placed"}`,
		`payments historyCharge failed`,
		`payments historyCharge handled`,
		`orders historyCharged handled running {"Stage":"paid"}`,
	})
	placed, failed, charged, paid := runs[0], runs[1], runs[2], runs[3]
	rig.Equal(r, "the body", string(placed.Message.Body.JSON), `{"Key":"42"}`)
	rig.Equal(r, "the sends", []string{placed.Sends[0].Kind, placed.Sends[0].To, placed.Sends[1].Kind, charged.Sends[0].Kind}, []string{"send", "payments", "timeout", "reply"})
	rig.Equal(r, "the sent ids", []string{placed.Sends[0].ID, charged.Sends[0].ID}, []string{charged.Message.ID, paid.Message.ID})
	rig.Equal(r, "the causes", []string{placed.Message.CausationID, failed.Message.CausationID, paid.Message.CausationID}, []string{"", "first: one", charged.Message.ID})
	rig.Equal(r, "the failure", []any{failed.Handler, failed.Attempt, failed.Error, len(failed.Sends)}, []any{"charge", 1, "the bank is closed", 0})
	rig.Equal(r, "a step's log", placed.Logs[0].Text, "placing")
	rig.Equal(r, "a retry's log", charged.Logs, []history.Line{{Time: charged.Logs[0].Time, Level: "WARN", Text: "charging", Attrs: []history.Attr{{Key: "try", Value: "2"}}}})
	r.Contains(r.Log.String(), "msg=charging service=payments", "handler=charge try=2")
}}, rig.Scenario{Name: "a saga's history has the messages of other conversations, copies and late ones", Run: func(r *rig.Rig) {
	startHistoryShop(r)
	const key = "käse / 7"
	timeline := func(n int) []string {
		return historyStory(awaitHistory(r, n, func() ([]history.Record, error) {
			return history.Instance(r.Context(), r.Storage(), "orders", "order", ledger.Escape(key), 0)
		}))
	}
	r.Send(historyPlace{Key: key + "7"}, "orders")
	r.Send(historyPlace{Key: key}, "orders")
	timeline(2)
	for i, id := range []string{"cancel", "cancel", "another"} {
		r.Publish(historyCancel{Key: key}, "cancellations", bus.WithID(id))
		timeline(3 + i)
	}
	rig.Equal(r, "the timeline", timeline(5), []string{
		`orders historyPlace handled running {"Stage":"placed"}`,
		`orders historyCharged handled running {"Stage":"paid"}`,
		`orders historyCancel handled completed {"Stage":"cancelled"}`,
		`orders historyCancel duplicate`,
		`orders historyCancel late`,
	})
}}, rig.Scenario{Name: "history shows each poison message once, also those that reached no handler", Run: func(r *rig.Rig) {
	c := r.Container("notes", handlers.WithHistory(), handlers.WithMaxAttempts(1), handlers.WithUnknownTypeWait(time.Millisecond))
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, historyNote) error { return errors.New("no room") }, handlers.Named("keep"))
	r.Send(historyNote{}, "notes")
	r.Send(historyCharge{}, "notes")
	r.Send(historyNote{}, "notes", bus.WithTTL(time.Nanosecond))
	r.Enqueue("notes", []byte(`{"specversion":"1.0","id":`))
	time.Sleep(time.Millisecond)
	r.Start(c)
	r.Poison("notes", 3)
	historyOfService(r, "notes", 5)
	r.Stop(c)
	var got []string
	for _, run := range historyOfService(r, "notes", 5) {
		got = append(got, fmt.Sprintf("%s %s [%s] %t", run.Message.Type, run.Outcome, run.Handler, run.Error != ""))
	}
	slices.Sort(got)
	rig.Equal(r, "the records", got, []string{
		"acceptance.historyCharge poisoned [] true",
		"acceptance.historyCharge waiting [] true",
		"acceptance.historyNote expired [] false",
		"acceptance.historyNote poisoned [keep] true",
		"sagabus.Unreadable poisoned [] true",
	})
}}, rig.Scenario{Name: "history is stored by the time that Handle or Invoke returns", Run: func(r *rig.Rig) {
	c := r.Container("notes", handlers.WithHistory())
	rig.Collect[historyNote](c)
	defer r.Stop(c)
	for id, call := range map[string]func() error{
		"hosted": func() error {
			return c.Handle(r.Context(), []byte(`{"specversion":"1.0","id":"hosted","source":"test","type":"acceptance.historyNote"}`))
		},
		"invoked": func() error { return c.Invoke(r.Context(), historyNote{}, bus.WithID("invoked")) },
	} {
		began := time.Now()
		r.Must(call())
		if time.Since(began) >= 2*time.Second {
			r.Skip("the store was too slow for the call to wait for it")
		}
		runs, err := history.Conversation(r.Context(), r.Storage(), id, 0)
		r.Must(err)
		rig.Equal(r, id, historyStory(runs), []string{"notes historyNote handled"})
	}
}}, rig.Scenario{Name: "history goes when its retention ends, even if no service writes it any more", Run: func(r *rig.Rig) {
	writer := r.Container("notes", handlers.WithHistory(handlers.HistoryRetention(time.Second)))
	rig.Collect[historyNote](writer)
	r.Must(writer.Invoke(r.Context(), historyNote{}))
	historyOfService(r, "notes", 1)
	r.Stop(writer)

	r.Start(r.Container("other", handlers.WithBackend(r.Open(backend.WithRetention(4*time.Second)))))
	r.Eventually("nothing but the settings", func() bool { return slices.Equal(r.Rows("~history"), []string{"y:z"}) })
}})
