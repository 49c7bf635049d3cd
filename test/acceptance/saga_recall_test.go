package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func (s *sagaReads) ofInstances() int {
	return len(slices.DeleteFunc(s.gets.All(), func(key string) bool { return !strings.HasPrefix(key, "s:") }))
}

var _ = scenarios(
	rig.Scenario{Name: "a process that takes all steps of an instance never reads it", Run: func(r *rig.Rig) {
		b, reads := sagaWatchReads(r)
		c := sagaOn(r.Container("orders", handlers.WithBackend(b)), sagaQuiet)
		r.Cleanup(func() { r.Stop(c) })
		sagaInvoke(r, c, sagaStart{"k", "a"}, sagaNext{"k", "b"}, sagaNext{"k", "end"})
		rig.Equal(r, "reads of the instance", reads.ofInstances(), 0)
		sagaLogIs(r, "k", "a", "b", "end")
	}},

	rig.Scenario{Name: "no step runs on what a process remembers, once another has changed the instance", Run: func(r *rig.Rig) {
		var seen rig.List[string]
		act := sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			seen.Add(strings.Join(s.Data.Log, " "))
			return nil
		})
		one, other := sagaService(r, act), sagaService(r, act)
		r.Cleanup(func() { r.Stop(one); r.Stop(other) })
		sagaInvoke(r, one, sagaStart{"k", "a"})
		sagaInvoke(r, other, sagaStart{"k", "b"})
		sagaInvoke(r, one, sagaNext{"k", "c"})
		sagaInvoke(r, other, sagaNext{"k", "end"})
		r.Contains(fmt.Sprint(one.Invoke(r.Context(), sagaNext{"k", "late"})), "has ended")
		sagaInvoke(r, one, sagaStart{"k", "again"})
		rig.Equal(r, "what the steps saw", seen.All(), []string{"a", "a b", "a b c", "a b c end", "again"})
	}},

	rig.Scenario{Name: "processes that take turns at an instance stop guessing it", Run: func(r *rig.Rig) {
		const turns = 20
		b, writes := r.Watched("write")
		one, other := sagaOn(r.Container("orders", handlers.WithBackend(b)), sagaQuiet), sagaService(r, sagaQuiet)
		r.Cleanup(func() { r.Stop(one); r.Stop(other) })
		for range turns {
			sagaInvoke(r, other, sagaStart{"k", ""})
			sagaInvoke(r, one, sagaNext{"k", ""})
		}
		locks := slices.DeleteFunc(writes.All(), func(c rig.Call) bool { return !sagaIsLock(c) })
		rig.Equal(r, "locks that failed", len(locks)-turns, 2)
	}},
)

// polled is a transport whose receivers look once and then only wait, as on Azure Storage.
type polled struct {
	transport.Transport
	looks *rig.List[time.Time]
}

type polledReceiver struct {
	transport.Receiver
	looks *rig.List[time.Time]
	wake  chan struct{}
}

func (p polled) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	r, err := p.Transport.Listen(ctx, queue, o)
	return polledReceiver{r, p.looks, make(chan struct{}, 1)}, err
}

func (p polledReceiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	p.looks.Add(time.Now())
	got, err := p.Receiver.Receive(ctx, limit, 0)
	if len(got) == 0 {
		select {
		case <-time.After(wait):
		case <-p.wake:
		case <-ctx.Done():
		}
	}
	return got, err
}

func (p polledReceiver) EndWait() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func TestASagaPollsQuicklyOnlyWhileItAwaitsAReply(t *testing.T) {
	inVirtualTime(t, "on a polled queue", func(r *rig.Rig) {
		drivers, looks := *seam.Open(r.Open()), new(rig.List[time.Time])
		drivers.Transport = polled{drivers.Transport, looks}
		orders := sagaOn(handlers.NewContainer("orders", handlers.WithBackend(seam.Wrap[backend.Backend](&drivers))),
			sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
				if note == "ask" {
					return s.Send(sagaOut{"end"}, "out")
				}
				return nil
			}))
		r.Start(orders)
		// longestPause is that between now and any look in the time that follows.
		longestPause := func(during time.Duration) (longest time.Duration) {
			last, before := time.Now(), len(looks.All())
			time.Sleep(during)
			for _, look := range looks.All()[before:] {
				longest, last = max(longest, look.Sub(last)), look
			}
			return longest
		}
		time.Sleep(time.Minute)
		rig.Equal(r, "when idle", longestPause(time.Minute), 3*time.Second)

		sagaInvoke(r, orders, sagaStart{"answered", "ask"})
		rig.Equal(r, "after a question", longestPause(20*time.Second), 400*time.Millisecond)
		responder := sagaResponder(r)
		r.Start(responder)
		sagaAwait(r, "answered", "ended", func(s saga.Snapshot[sagaData]) bool { return s.Status == saga.Completed })
		r.Stop(responder)
		rig.Equal(r, "after the run's end", longestPause(20*time.Second), 3*time.Second)

		sagaInvoke(r, orders, sagaStart{"silent", ""})
		rig.Equal(r, "after a step that asks nothing", longestPause(20*time.Second), 3*time.Second)
		sagaInvoke(r, orders, sagaStart{"unanswered", "ask"})
		rig.Equal(r, "in the first minute without an answer", longestPause(time.Minute), 400*time.Millisecond)
		rig.Equal(r, "after that", longestPause(20*time.Second), 3*time.Second)
	})
}
