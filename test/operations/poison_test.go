package operations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

type note struct{ Text string }

func wire(r *rig.Rig, id string, sent time.Time, failure *envelope.Failure) []byte {
	e := &envelope.Envelope{Data: []byte(`{"Text":"` + id + `"}`), Failure: failure}
	e.ID, e.Source, e.Type, e.Time = id, "test", "operations.note", sent
	raw, err := e.MarshalJSON()
	r.Must(err)
	return raw
}

// fill gives the service "mail" n poison messages. Every third has bounced.
func fill(r *rig.Rig, n int) {
	msgs := make([]transport.Message, n)
	for i := range msgs {
		f := &envelope.Failure{Service: "mail", Time: time.Now(), Error: fmt.Sprintf("dial 10.0.0.%d:25: timed out", i)}
		if i%3 == 0 {
			f.Error = fmt.Sprintf("the address %q has bounced", strings.Repeat("x", i%7))
		}
		msgs[i] = transport.Message{Queue: r.Storage().Queue("mail-poison"), Body: wire(r, fmt.Sprint("m", i), time.Now(), f)}
	}
	r.Must(r.Storage().Transport.Send(r.Context(), msgs))
}

// listed waits until a look at the poison queue finds exactly n messages.
func listed(r *rig.Rig, in *inspect.Inspector, s inspect.Selector, n int) (l inspect.Listing) {
	r.Helper()
	r.Eventually(fmt.Sprintf("%d poison messages", n), func() bool {
		var err error
		l, err = in.Poison(r.Context(), s, nil)
		r.Must(err)
		return len(l.Messages) == n
	})
	return l
}

func done(r *rig.Rig, n int) func(repair.Outcome, error) {
	return func(o repair.Outcome, err error) {
		r.Helper()
		r.Must(err)
		rig.Equal(r, "done and left", [2]int{o.Done, o.Left}, [2]int{n, 0})
	}
}

func picky(r *rig.Rig, service string, opts ...handlers.Option) *rig.List[string] {
	c, got := r.Container(service, opts...), &rig.List[string]{}
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m note) error {
		if strings.HasPrefix(m.Text, "bad") {
			return bus.Permanent(errors.New("a bad note"))
		}
		got.Add(m.Text)
		return nil
	})
	r.Start(c)
	return got
}

// mute is a transport whose sends fail.
type mute struct{ transport.Transport }

func (mute) Send(context.Context, []transport.Message) error { return errors.New("the line is down") }

var poisonScenarios = []rig.Scenario{
	{Name: "a retry that cannot send leaves every message in the poison queue", Run: func(r *rig.Rig) {
		fill(r, 5)
		broken := *r.Storage()
		broken.Transport = mute{broken.Transport}
		in := inspect.New(&broken, "mail")
		outcome, err := repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{}, 5).Messages, repair.Options{})
		rig.Equal(r, "the outcome", outcome, repair.Outcome{Left: 5})
		r.Contains(fmt.Sprint(err), "the line is down")
		listed(r, in, inspect.Selector{}, 5)
	}},
	{Name: "a long poison queue is listed, grouped, and retried once despite an interruption", Run: func(r *rig.Rig) {
		n := 210
		if r.Kind == "sqlite" {
			n = 2100
		}
		fill(r, n)
		in := inspect.New(r.Storage(), "mail")
		all, err := in.Poison(r.Context(), inspect.Selector{}, nil)
		r.Must(err)
		causes := all.Causes()
		if len(causes) != 2 || causes[0].Count != n/3*2 || causes[1].Count != n/3 || all.Unseen != 0 {
			r.Fatalf("got %d messages in %d causes, and %d unseen", len(all.Messages), len(causes), all.Unseen)
		}
		ctx, interrupt := context.WithCancel(r.Context())
		defer interrupt()
		first, err := repair.Retry(ctx, in, causes[0].Messages, repair.Options{Progress: func(string, int, int) { interrupt() }})
		if !errors.Is(err, context.Canceled) || first.Left == 0 {
			r.Fatalf("the interrupted retry gave %+v, %v", first, err)
		}
		done(r, first.Left)(repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{Error: "TIMED OUT"}, first.Left).Messages, repair.Options{}))
		rest := listed(r, in, inspect.Selector{}, n/3)
		rig.Equal(r, "the cause that is left", rest.Causes()[0].ID, causes[1].ID)
		rig.Equal(r, "retried messages", r.Depth("mail"), n/3*2)
		done(r, n/3)(repair.Delete(r.Context(), in, rest.Messages, repair.Options{}))
		listed(r, in, inspect.Selector{}, 0)
	}},
	{Name: "a retry ends although its messages fail again", Run: func(r *rig.Rig) {
		picky(r, "mail")
		r.Send(note{"bad"}, "mail")
		in := inspect.New(r.Storage())
		before := listed(r, in, inspect.Selector{}, 1).Messages
		done(r, 1)(repair.Retry(r.Context(), in, before, repair.Options{}))
		rig.Equal(r, "the id", listed(r, in, inspect.Selector{}, 1).Messages[0].ID, before[0].ID)
	}},
	{Name: "editing and deleting free the blob, and retrying keeps it", Run: func(r *rig.Rig) {
		got, large := picky(r, "mail"), "bad"+strings.Repeat("x", 70<<10)
		r.Send(note{large}, "mail", bus.WithID("edit"))
		r.Send(note{large}, "mail", bus.WithID("delete"))
		in := inspect.New(r.Storage())
		done(r, 2)(repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{}, 2).Messages, repair.Options{}))
		both := listed(r, in, inspect.Selector{}, 2).Messages
		slices.SortFunc(both, func(a, b inspect.Message) int { return strings.Compare(a.ID, b.ID) })
		detail, err := in.Open(r.Context(), both[1])
		r.Must(err)
		rig.Equal(r, "the body", string(detail.JSON), `{"Text":"`+large+`"}`)
		if _, err := repair.Edit(r.Context(), in, both[1], []byte("{"), repair.Options{}); !errors.Is(err, inspect.ErrInvalid) {
			r.Errorf("a body that is not JSON gave %v", err)
		}
		done(r, 1)(repair.Edit(r.Context(), in, both[1], []byte(`{"Text":"mended"}`), repair.Options{}))
		done(r, 1)(repair.Delete(r.Context(), in, both[:1], repair.Options{}))
		rig.Equal(r, "handled", got.Await(r, 1), []string{"mended"})
		live, _ := r.Blobs()
		rig.Equal(r, "blobs", len(live), 0)
	}},
	{Name: "messages without a failure note or an envelope can be retried and mended", Run: func(r *rig.Rig) {
		got, in := picky(r, "mail"), inspect.New(r.Storage())
		r.Enqueue("mail-poison", wire(r, "set aside", time.Now().Add(-8*24*time.Hour), nil))
		r.Enqueue("mail", []byte("no envelope!"))
		outcome, err := repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{}, 2).Messages, repair.Options{})
		r.Must(err)
		rig.Equal(r, "the outcome", outcome, repair.Outcome{Done: 2, Stale: 1})
		m := listed(r, in, inspect.Selector{}, 1).Messages[0]
		detail, err := in.Open(r.Context(), m)
		r.Must(err)
		rig.Equal(r, "the bytes, wrapped once", detail.Text, "no envelope!")
		got.Await(r, 1)
		done(r, 1)(repair.Edit(r.Context(), in, m, wire(r, "mended", time.Now(), nil), repair.Options{}))
		rig.Equal(r, "handled", got.Await(r, 2), []string{"set aside", "mended"})
	}},
	{Name: "a shared poison queue gives each service its own messages", Run: func(r *rig.Rig) {
		mail, in := picky(r, "mail", handlers.WithPoisonQueue("errors")), inspect.New(r.Storage())
		picky(r, "texts", handlers.WithPoisonQueue("errors"))
		r.Send(note{"bad"}, "mail")
		r.Send(note{"bad"}, "texts")
		listed(r, in, inspect.Selector{}, 2)
		done(r, 1)(repair.Edit(r.Context(), in, listed(r, in, inspect.Selector{Services: []string{" Mail "}}, 1).Messages[0], []byte(`{"Text":"mine"}`), repair.Options{}))
		rig.Equal(r, "handled", mail.Await(r, 1), []string{"mine"})
		rig.Equal(r, "whose is left", listed(r, in, inspect.Selector{}, 1).Messages[0].Service, "texts")
	}},
	{Name: "a retry without the prefix stays in the message's environment", Run: func(r *rig.Rig) {
		fill(r, 1)
		bare, service := *r.Storage(), r.Storage().Queue("mail")
		bare.Prefix = ""
		in := inspect.New(&bare)
		done(r, 1)(repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{Services: []string{service}}, 1).Messages, repair.Options{}))
		rig.Equal(r, "messages in the environment's queue", r.Depth("mail"), 1)
	}},
}
