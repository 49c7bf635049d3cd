package acceptance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// echo answers each note, but fails one that says so.
func echo(r *rig.Rig, service string) (*handlers.HandlersContainer, *rig.List[rig.Got[Note]]) {
	c := r.Container(service)
	c.Subscribe("news")
	asked := rig.Collect[Note](c)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
		if m.Text == "fail in "+service {
			return bus.Permanent(errBroken)
		}
		return b.Reply(Answer{service + ": " + m.Text})
	})
	r.Start(c)
	return c, asked
}

func awaitQueueGone(r *rig.Rig, queue string) {
	r.Helper()
	r.Eventually(queue+" to go", func() bool { return !queueExists(r, queue) })
}

func queueExists(r *rig.Rig, queue string) bool {
	_, err := r.Storage().Transport.Count(r.Context(), r.Storage().Queue(queue))
	return !errors.Is(err, transport.ErrQueueNotFound)
}

var _ = scenarios(
	rig.Scenario{Name: "many requests at once share one reply queue and each gets its own reply", Run: func(r *rig.Rig) {
		_, asked := echo(r, "echo")
		client := r.Client()
		var requests sync.WaitGroup
		for i := range 20 {
			requests.Go(func() {
				text := fmt.Sprint(i) + largeNote(i/19<<17).Text
				if a, err := sendonly.Request[Answer](r.Context(), client, Note{text}, "echo"); err != nil || a.Text != "echo: "+text {
					r.Errorf("request %d got %.40q, %v", i, a.Text, err)
				}
			})
		}
		requests.Wait()
		queue := asked.All()[0].ReplyTo
		for _, g := range asked.All() {
			rig.Equal(r, "reply queue", g.ReplyTo, queue)
		}
		r.Must(client.Close())
		awaitQueueGone(r, queue)
		awaitNoLiveBlob(r)
		_, err := sendonly.Request[Answer](r.Context(), client, Note{}, "echo")
		rig.Equal(r, "after Close", err, sendonly.ErrClosed)
	}},

	rig.Scenario{Name: "a request that ends in poison or gets another type returns an error", Run: func(r *rig.Rig) {
		echo(r, "echo")
		client := r.Client()
		_, err := sendonly.Request[Answer](r.Context(), client, Note{"fail in echo"}, "echo")
		rig.Equal(r, "failed", errors.Is(err, sendonly.ErrRequestFailed), true)
		r.Contains(fmt.Sprint(err), "echo", "it is broken")
		_, err = sendonly.Request[Note](r.Context(), client, Note{}, "echo")
		r.Contains(fmt.Sprint(err), `"acceptance.Answer"`, "acceptance.Note")
	}},

	rig.Scenario{Name: "a saga answers a request from a later step", Run: func(r *rig.Rig) {
		c := r.Container("orders")
		saga.Register(c, "tally", tallySaga{func(s *saga.Instance[tally], m Note) error {
			if m.Text == "ask" {
				return s.Send(Note{"later"}, "orders")
			}
			return s.ReplyToOriginator(Answer(m))
		}})
		r.Start(c)
		a, err := sendonly.Request[Answer](r.Context(), r.Client(), Note{"ask"}, "orders")
		r.Must(err)
		rig.Equal(r, "answer", a.Text, "later")
	}},

	rig.Scenario{Name: "a request to a topic gathers each subscriber's reply or failure", Run: func(r *rig.Rig) {
		for _, service := range []string{"one", "two", "three"} {
			echo(r, service)
		}
		var got []string
		for a, err := range sendonly.Gather[Answer](r.Context(), r.Client(), Note{"fail in two"}, "news") {
			if got = append(got, fmt.Sprint(a.Text, " ", errors.Is(err, sendonly.ErrRequestFailed))); len(got) == 3 {
				break
			}
		}
		rig.Equal(r, "gathered", sorted(got), []string{" true", "one: fail in two false", "three: fail in two false"})
	}},

	rig.Scenario{Name: "an idle reply queue goes, and a late reply does not bring it back", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithTemporaryQueueIdle(3*time.Second))
		client := r.Client()
		ctx, giveUp := context.WithCancel(r.Context())
		c := r.Container("slow")
		gate := make(chan struct{})
		asked := rig.Collect[Note](c)
		handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, _ Note) error {
			giveUp()
			return errors.Join(waitFor(ctx, gate), b.Reply(Answer(largeNote(128<<10))))
		})
		r.Start(c)
		_, err := sendonly.Request[Answer](ctx, client, Note{}, "slow")
		rig.Equal(r, "gave up", errors.Is(err, context.Canceled), true)

		queue := asked.Await(r, 1)[0].ReplyTo
		awaitQueueGone(r, queue)
		close(gate)
		r.Eventually("the late reply", func() bool { return c.Stats().Handled == 1 })
		rig.Equal(r, "the queue is back", queueExists(r, queue), false)
		awaitNoLiveBlob(r)

		echo(r, "echo")
		_, err = sendonly.Request[Answer](r.Context(), client, Note{}, "echo")
		r.Must(err)
	}},

	rig.Scenario{Name: "a temporary service's queue, subscription and blobs go after its owner crashed", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithTemporaryQueueIdle(3*time.Second))
		var isDead atomic.Bool
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "receive" || isDead.Load() {
				return storage.Refuse(rig.ErrInjected)
			}
			return do()
		})
		owner := r.Container("temporary-screen", handlers.WithBackend(b))
		owner.Subscribe("news")
		rig.Collect[Note](owner)
		r.Must(owner.Invoke(r.Context(), Note{}))
		defer owner.Stop(r.Context()) //nolint:errcheck // it is dead
		r.Publish(largeNote(128<<10), "news")
		rig.Equal(r, "the queue is there", queueExists(r, "temporary-screen"), true)
		isDead.Store(true)

		r.Start(r.Container("bystander"))
		awaitQueueGone(r, "temporary-screen")
		r.Eventually("its registration to go", func() bool { return len(r.Rows("~temporary"))+len(r.Rows("~topics")) == 0 })
		if r.Kind != "rabbitmq" && r.Kind != "servicebus" { // these may expire the queue first, unread
			awaitNoLiveBlob(r)
		}
	}},
)
