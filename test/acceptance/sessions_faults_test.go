package acceptance

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// noticeWithID returns a notice with another id.
func noticeWithID(r *rig.Rig, notice []byte, id string) []byte {
	e, err := envelope.Parse(notice)
	r.Must(err)
	e.ID = id
	notice, err = e.MarshalJSON()
	r.Must(err)
	return notice
}

// freezer holds up all driver calls of a process, from freeze until thaw.
type freezer struct {
	isFrozen atomic.Bool
	thawed   chan struct{}
	thaw     func()
}

func (f *freezer) hasThawed() bool {
	select {
	case <-f.thawed:
		return true
	default:
		return false
	}
}

func newFreezer(r *rig.Rig, freezeAt func(rig.Call) bool) (*freezer, *handlers.HandlersContainer) {
	f := &freezer{thawed: make(chan struct{})}
	f.thaw = sync.OnceFunc(func() { close(f.thawed) })
	b := r.Intercepted(func(c rig.Call, do func() error) error {
		if freezeAt(c) {
			f.isFrozen.Store(true)
		}
		// RabbitMQ takes back what it has pushed to a frozen process once that misses its
		// heartbeats. This one's connection lives, so it takes them and lets their leases lapse.
		for r.Kind == "rabbitmq" && c.Name == "receive" && f.isFrozen.Load() && !f.hasThawed() {
			_ = do()
		}
		if f.isFrozen.Load() {
			<-f.thawed
		}
		return do()
	})
	return f, r.Container("notes", handlers.WithBackend(b), handlers.WithLease(2*time.Second))
}

// relayPast sends two notes in a session. It lets a second process handle them while
// the first is frozen, and returns all that the two have sent on to the session of "out".
func relayPast(r *rig.Rig, f *freezer, frozen *handlers.HandlersContainer) []string {
	defer f.thaw()
	out := r.Container("out")
	got := rig.Collect[Note](out)
	r.Start(frozen, out)
	sendNotes(r, "notes", 2, bus.InSession("k"))
	r.Eventually("the freeze", f.isFrozen.Load)
	next := r.Container("notes")
	handlers.RegisterFunc(next, func(_ context.Context, b *bus.Bus, m Note) error {
		return b.Send(Note{"next " + m.Text}, "out", bus.InSession("k"))
	})
	r.Start(next)
	r.Eventually("the last note", func() bool { return slices.Contains(texts(got.All()), "next 001") })
	f.thaw()
	r.Stop(frozen)
	r.Drain("out", out)
	return texts(got.All())
}

// sendTwo sends more than the next process would, so that ids alone cannot hide a late send.
func sendTwo(b *bus.Bus, padding int) error {
	in := bus.InSession("k")
	return errors.Join(b.Send(Note{"frozen a"}, "out", in), b.Send(Note{"frozen b"}, "out", in), b.Send(largeNote(padding), "archive"))
}

func freezeAtSending(padding int) func(r *rig.Rig) {
	return func(r *rig.Rig) {
		f, frozen := newFreezer(r, func(c rig.Call) bool {
			return slices.ContainsFunc(c.Ops, func(op persistence.Op) bool { return strings.HasPrefix(op.Key, "q:") })
		})
		handlers.RegisterFunc(frozen, func(_ context.Context, b *bus.Bus, _ Note) error { return sendTwo(b, padding) })
		rig.Equal(r, "sends", relayPast(r, f, frozen), []string{"frozen a", "frozen b", "next 001"})
	}
}

func hasLog(r *rig.Rig, service string) bool {
	return slices.ContainsFunc(r.Rows(service), func(key string) bool { return strings.HasPrefix(key, "o:") })
}

var _ = scenarios(
	rig.Scenario{Name: "a worker that freezes in a session's handler is cancelled and sends nothing", Run: func(r *rig.Rig) {
		f, frozen := newFreezer(r, func(rig.Call) bool { return false })
		handlers.RegisterFunc(frozen, func(ctx context.Context, b *bus.Bus, _ Note) error {
			f.isFrozen.Store(true)
			<-f.thawed
			<-ctx.Done()
			return sendTwo(b, 0)
		})
		rig.Equal(r, "sends", relayPast(r, f, frozen), []string{"next 000", "next 001"})
		rig.Equal(r, "sends outside the session", r.Depth("archive"), 0)
	}},

	rig.Scenario{Name: "a worker that freezes after a session's handler has its record refused", Run: func(r *rig.Rig) {
		var hasRun atomic.Bool
		f, frozen := newFreezer(r, func(c rig.Call) bool { return hasRun.Load() && c.Name == "write" })
		handlers.RegisterFunc(frozen, func(_ context.Context, b *bus.Bus, _ Note) error {
			hasRun.Store(true)
			return sendTwo(b, 0)
		})
		rig.Equal(r, "sends", relayPast(r, f, frozen), []string{"next 000", "next 001"})
		rig.Equal(r, "sends outside the session", r.Depth("archive"), 0)
	}},

	rig.Scenario{Name: "a worker that freezes while it sends has its session's next worker send the same", Run: freezeAtSending(0)},
	rig.Scenario{Name: "a worker that freezes while it sends much has its session's next worker send the same", Run: freezeAtSending(40 << 10)},

	rig.Scenario{Name: "a session whose only sender died before the notice is woken by housekeeping", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(2*time.Second))
		dying := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" {
				return rig.ErrInjected
			}
			return do()
		})
		rig.Equal(r, "it died", errors.Is(sendonly.New(dying).Send(r.Context(), Note{"alone"}, "notes", bus.InSession("k")), rig.ErrInjected), true)
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		rig.Equal(r, "handled", texts(got.Await(r, 1)), []string{"alone"})
		r.Eventually("an empty store", func() bool { return len(r.Rows("notes")) == 0 })
	}},

	rig.Scenario{Name: "a session keeps its order through lost responses and repeated sends", Run: func(r *rig.Rig) {
		var writes atomic.Int64
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "write" && writes.Add(1)%3 == 0 {
				_ = do() // a driver repeats a request whose response was lost
			}
			return do()
		})
		c, out := r.Container("notes", handlers.WithBackend(b)), r.Container("out")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error { return b.Send(m, "out", bus.InSession("k")) })
		got, client := rig.Collect[Note](out), sendonly.New(b)
		var sent []string
		for i := range 12 {
			sent = append(sent, strconv.Itoa(i))
			for range 2 {
				r.Must(client.Send(r.Context(), Note{sent[i]}, "notes", bus.InSession("k"), bus.WithID(sent[i])))
			}
		}
		r.Start(c, out)
		got.Await(r, len(sent))
		r.Eventually("empty logs", func() bool { return !hasLog(r, "notes") && !hasLog(r, "out") })
		rig.Equal(r, "order", texts(got.All()), sent)
	}},

	rig.Scenario{Name: "replies in a session reach a request and a gathering in their order", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		c.Subscribe("polls")
		var askers rig.List[string]
		want := []string{"1", "2", "3", "4", "5"}
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			askers.Add(b.Message().ReplyTo)
			for _, text := range want {
				r.Must(b.Reply(Note{text}, bus.InSession("k")))
			}
			return nil
		})
		r.Start(c)
		client := r.Client()
		reply, err := sendonly.Request[Note](r.Context(), client, Note{}, "notes")
		r.Must(err)
		rig.Equal(r, "the reply", reply.Text, "1")
		var got []string
		for reply, err := range sendonly.Gather[Note](r.Context(), client, Note{}, "polls") {
			r.Must(err)
			if got = append(got, reply.Text); len(got) == len(want) {
				break
			}
		}
		rig.Equal(r, "the replies", got, want)
		r.Drain("notes", c)
		r.Must(client.Close())
		rig.Equal(r, "rows", len(r.Rows(askers.All()[0])), 0)
	}},

	rig.Scenario{Name: "a reply in a session to an asker that is gone leaves nothing behind", Run: func(r *rig.Rig) {
		client := r.Client()
		ctx, cancel := context.WithCancel(r.Context())
		go func() {
			defer cancel()
			r.Eventually("the request", func() bool { return r.Depth("notes") == 1 })
		}()
		_, err := sendonly.Request[Note](ctx, client, Note{}, "notes")
		rig.Equal(r, "it gave up", errors.Is(err, context.Canceled), true)
		r.Must(client.Close())
		c := r.Container("notes")
		var askers rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			askers.Add(b.Message().ReplyTo)
			return errors.Join(b.Reply(largeNote(128<<10), bus.InSession("a")), b.Reply(Note{}, bus.InSession("b")))
		})
		r.Start(c)
		sagaHandled(r, c, 1)
		live, _ := r.Blobs()
		rig.Equal(r, "rows, blobs and poison", []int{len(r.Rows(askers.All()[0])), len(live), r.Depth("notes-poison")}, []int{0, 0, 0})
	}},
)
