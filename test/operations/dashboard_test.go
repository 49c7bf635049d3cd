package operations

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// fillWith poisons messages as the first release did, with no record.
func fillWith(r *rig.Rig, service string, n int, errorOf func(i int) string) {
	msgs := make([]transport.Message, n)
	for i := range msgs {
		f := &envelope.Failure{Service: service, Time: time.Now(), Error: errorOf(i)}
		msgs[i] = transport.Message{Queue: r.Storage().Queue(service + "-poison"), Body: wire(r, fmt.Sprint("m", i), time.Now(), f)}
	}
	r.Must(r.Storage().Transport.Send(r.Context(), msgs))
}

func sagaPage(key string) string {
	return "?view=saga&service=orders&saga=order&key=" + url.QueryEscape(key)
}

// These run with no options, and so with no history, unless they say otherwise.
var dashboardScenarios = []rig.Scenario{
	{Name: "a failure and its saga lead to each other", Run: func(r *rig.Rig) {
		shop, o := oncall.StartWith(r), newOperator(r)
		for key, card := range map[string]string{"command": "declined: no funds", "step": "jinxed", "indirect": "abroad", "starter": "invalid gold card", "later": "busy: HTTP 503"} {
			shop.Place(key, card)
		}
		o.await(sagaPage("later"), "running retrying", "busy: HTTP 503", "next in ")
		o.follow("payments.Charge")
		o.sees("1 payments.Charge in payments", "order later running", "The next attempt is in ")
		o.await("?view=services", "1 being retried")

		r.Send(oncall.Amend{OrderID: "later", Card: "declined: stolen"}, "orders")
		for key, why := range map[string]string{"command": "no funds", "step": "the step is jinxed", "indirect": "customs is closed", "later": "stolen"} {
			o.await(sagaPage(key), "running stuck", why)
			o.await("?view=failures&owner=orders&saga=order&key="+key, "Narrowed by saga: order "+key, "1 message, 1 cause", why)
		}
		o.await("?view=sagas&status=stuck", "command running stuck", "step running stuck", "indirect running stuck", "later running stuck")
		o.await(sagaPage("command"), "poisoned")
		o.follow("payments.Charge")
		o.sees("From the saga order command running", `"OrderID": "command"`)
		o.follow("order command")
		o.follow("Failures")
		o.sees("declined: no funds")

		for _, text := range []string{"starter", "GOLD card", oncall.Conversation("starter")} {
			o.await("?view=find&q="+url.QueryEscape(text), "orders.PlaceOrder in orders", "order starter not started", "the card is not valid")
		}
		o.await("?view=find&q="+oncall.Conversation("command"), "command running stuck", "payments.Charge in payments")
		o.await("?view=trace&id="+oncall.Conversation("command"), "command running stuck", "no funds", "History is off")
	}},
	{Name: "an edit is checked, and a retry spares the messages of ended sagas", Run: func(r *rig.Rig) {
		shop, o := oncall.StartWith(r), newOperator(r)
		shop.IsGatewayDown.Store(true)
		for _, key := range []string{"1", "2", "3", "4"} {
			shop.Place(key, "visa")
		}
		shop.AwaitPoison(4)
		shop.IsGatewayDown.Store(false)
		r.Send(oncall.CancelOrder{OrderID: "1"}, "orders")
		o.await(sagaPage("1"), "aborted has a failure")

		o.await(sagaPage("2"), "stuck")
		o.follow("payments.Charge")
		edit := o.form("Retry with this body")
		edit.Set("body", "{\n\"OrderID\": \"2\",\n\"Card\": amex}")
		o.submit(edit)
		o.sees(`"Card": amex}`, "Nothing was sent: the new body is not JSON: line 3")
		edit.Set("body", `{"OrderID": "2", "Card": "amex"}`)
		o.submit(edit)
		o.sees("Retried 1 message.")
		o.await(sagaPage("2"), "completed")
		o.misses("poisoned")

		o.await("?view=failures&key=3", "1 message")
		o.follow("Delete…")
		o.sees("charging order 3: the gateway timed out", "1 message that a running saga waits for")
		o.press("Delete")
		o.sees("Deleted 1 message.", "Narrowed by saga: 3")

		o.await("?view=failures", "2 messages, 1 cause")
		o.press("Retry all 2")
		o.sees("Retried 1 of 2 messages. Left out 1 message whose saga has ended.")
		rig.Equal(r, "charges", shop.Charges.Await(r, 2), []oncall.Charge{{OrderID: "2", Card: "amex"}, {OrderID: "4", Card: "visa"}})
		shop.AwaitPoison(1)
		o.follow("Retry those too")
		o.sees("Retry 1 message?", "will undo nothing")
		o.press("Retry anyway")
		rig.Equal(r, "the charge that was asked for", shop.Charges.Await(r, 3)[2].OrderID, "1")
		r.Eventually("no record", func() bool { return len(r.Rows("~failures")) == 0 })
	}},
	{Name: "a bulk action touches what the page shows", Run: func(r *rig.Rig) {
		fillWith(r, "mail", 24, func(i int) string {
			return fmt.Sprintf("sending m%d to %s: HTTP %d", i, []string{`"oslo"`, `"rome"`, `"rome"`}[i%3], []int{503, 503, 503, 401}[i%4])
		})
		o := newOperator(r, "mail")
		o.await("?view=failures", "24 messages, 2 causes", "Retry all 18", "Retry all 6")
		o.await("?view=failures&service=mail&text=+OSLO", "8 messages, 2 causes")
		o.follow("Show more")
		o.sees("service: mail", "text: OSLO", "cause: ", "Retry all 6")
		o.follow("Delete…")
		o.sees("Delete 6 messages for good?", `1 sending m0 to "oslo": HTTP 503`)
		o.misses("401")
		o.press("Delete")
		o.sees("Deleted 6 messages.", "text: OSLO", "No failure matches")
		listed(r, inspect.New(r.Storage(), "mail"), inspect.Selector{}, 18)
	}},
	{Name: "two operators who retry at once send each message once", Run: func(r *rig.Rig) {
		const n = 40
		fillWith(r, "mail", n, func(int) string { return "the line is down" })
		first, second := newOperator(r, "mail"), newOperator(r, "mail")
		first.await("?view=failures", "Retry all 40")
		second.await("?view=failures", "Retry all 40")
		stale := second.form("Retry all")
		var both sync.WaitGroup
		for _, o := range []*operator{first, second} {
			form := o.form("Retry all")
			both.Go(func() { o.submit(form) })
		}
		both.Wait()
		// Each is told how far they came, or is asked again, and one of them does the rest.
		for _, o := range []*operator{first, second} {
			if !slices.ContainsFunc([]string{"Retried ", "not the messages that the page showed", "no longer in the poison queue"}, func(text string) bool { return strings.Contains(o.text(), text) }) {
				r.Errorf("an operator saw: %s", o.text())
			}
		}
		got := picky(r, "mail")
		r.Eventually("all to be retried", func() bool {
			if first.visit("?view=failures"); strings.Contains(first.text(), "In poison queues") {
				first.press("Retry")
			}
			return len(got.All()) >= n
		})
		first.await("?view=failures", "No failures")
		second.submit(stale)
		second.sees("no longer in the poison queue")
		r.Eventually("an empty queue", func() bool { return r.Depth("mail") == 0 })
		rig.Equal(r, "handled, and distinct", [2]int{len(got.All()), len(slices.Compact(slices.Sorted(slices.Values(got.All()))))}, [2]int{n, n})
	}},
	{Name: "a poisoned run shows where its message is now, also after the saga", Run: func(r *rig.Rig) {
		if r.Kind != "memory" && r.Kind != "sqlite" {
			r.Skip("the history has its own tests on every back end")
		}
		shop, o := oncall.Start(r), newOperator(r)
		shop.Incident()
		o.await(sagaPage("42"), "poisoned in the poison queue")
		o.follow("in the poison queue")
		o.press("Retry")
		o.await(sagaPage("42"), "completed", "poisoned retried and handled")
		o.visit(sagaPage("43"))
		o.follow("in the poison queue")
		o.follow("Delete…")
		o.press("Delete")
		r.Send(oncall.CancelOrder{OrderID: "43"}, "orders")
		o.await(sagaPage("43"), "aborted", "poisoned no longer in the poison queue")
	}},
	{Name: "long and foreign keys can be told apart and found by a part", Run: func(r *rig.Rig) {
		shop, o := oncall.StartWith(r), newOperator(r)
		long := strings.Repeat("x", 70)
		keys := []string{long + "north" + long, long + "south" + long, "Заказ-Москва", "注文-" + strings.Repeat("東京", 20) + "-大阪"}
		for _, key := range keys {
			shop.Place(key, "visa")
		}
		for i, part := range []string{"NORTH", "south", "москва", "大阪"} {
			o.await("?view=sagas&q="+url.QueryEscape(part), inspect.ShortKey(keys[i]))
			o.misses(inspect.ShortKey(keys[(i+1)%len(keys)]))
		}
	}},
	{Name: "a queue that nobody has read is flagged", Run: func(r *rig.Rig) {
		c := r.Container("mail")
		rig.Collect[note](c)
		r.Start(c)
		r.Stop(c)
		for range 2 {
			r.Send(note{}, "male", bus.WithID("typo"))
			r.Send(note{}, "mail")
			r.Publish(note{}, "nwes")
		}
		newOperator(r, "male").await("?view=services", "male never had a reader")
		services, err := inspect.New(r.Storage()).Services(r.Context(), "mail")
		r.Must(err)
		rig.Equal(r, "whether a stopped service is flagged", services[0].IsUnread, false)
		rig.Equal(r, "warnings of the topic", strings.Count(r.Log.String(), "topic=nwes"), 1)
		if r.Kind == "memory" { // elsewhere a loaded machine can outlast the sender's patience
			rig.Equal(r, "warnings of the queue", strings.Count(r.Log.String(), "never had a reader"), 1)
			r.Contains(r.Log.String(), "to=male")
		}
	}},
}
