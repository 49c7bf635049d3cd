package acceptance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// The saga scenarios share the saga "order" of the service "orders". Its steps
// log their message's note, and the note "end" completes it.
type (
	sagaData struct {
		Log        []string
		Count, Sum int    `json:",omitempty"`
		Pad        string `json:",omitempty"`
	}
	sagaInstance = saga.Instance[sagaData]
	sagaSteps    = saga.Definition[sagaData]

	sagaStart  struct{ Key, Note string }
	sagaNext   struct{ Key, Note string }
	sagaAnswer struct{ Note string }
	sagaTick   struct{ Note string }
	sagaFound  struct{ By, Note string }
	sagaOut    struct{ Note string }
)

// sagaAct is what a scenario adds to every step.
type sagaAct func(ctx context.Context, s *sagaInstance, note string) error

func (act sagaAct) step(ctx context.Context, s *sagaInstance, note string) error {
	if s.Data.Log = append(s.Data.Log, note); note == "end" {
		s.Complete()
	}
	return act(ctx, s, note)
}

func (act sagaAct) found(ctx context.Context, s *sagaInstance, m sagaFound) error {
	return act.step(ctx, s, m.Note)
}

func (act sagaAct) Define(d *sagaSteps) {
	saga.StartedBy(d, func(m sagaStart) string { return m.Key },
		func(ctx context.Context, s *sagaInstance, m sagaStart) error { return act.step(ctx, s, m.Note) })
	saga.On(d, func(m sagaNext) string { return m.Key },
		func(ctx context.Context, s *sagaInstance, m sagaNext) error { return act.step(ctx, s, m.Note) })
	saga.OnReply(d, func(ctx context.Context, s *sagaInstance, m sagaAnswer) error { return act.step(ctx, s, m.Note) })
	saga.OnTimeout(d, func(ctx context.Context, s *sagaInstance, m sagaTick) error { return act.step(ctx, s, m.Note) })
}

// and returns the saga with more steps.
func (act sagaAct) and(more func(*sagaSteps)) sagaDefine[sagaData] {
	return func(d *sagaSteps) {
		act.Define(d)
		more(d)
	}
}

type sagaDefine[D any] func(*saga.Definition[D])

func (f sagaDefine[D]) Define(d *saga.Definition[D]) { f(d) }

var (
	sagaQuiet sagaAct = func(context.Context, *sagaInstance, string) error { return nil }
	// sagaEcho sends the log so far to the queue "out".
	sagaEcho sagaAct = func(_ context.Context, s *sagaInstance, _ string) error {
		return s.Send(sagaOut{strings.Join(s.Data.Log, " ")}, "out")
	}
	errSagaStep = errors.New("the step failed")
)

func sagaFoundBy(m sagaFound) string { return m.By }

func sagaService(r *rig.Rig, s saga.Saga[sagaData], opts ...saga.Option) *handlers.HandlersContainer {
	return sagaOn(r.Container("orders"), s, opts...)
}

func sagaOn(c *handlers.HandlersContainer, s saga.Saga[sagaData], opts ...saga.Option) *handlers.HandlersContainer {
	saga.Register(c, "order", s, opts...)
	return c
}

// sagaModes adds a scenario twice: locked and optimistic.
func sagaModes(name string, run func(r *rig.Rig, mode ...saga.Option)) bool {
	return scenarios(
		rig.Scenario{Name: name + ", locked", Run: func(r *rig.Rig) { run(r) }},
		rig.Scenario{Name: name + ", optimistic", Run: func(r *rig.Rig) { run(r, saga.Optimistic()) }},
	)
}

// sagaIsFull asks for the large scenarios at their full size on every back end.
func sagaIsFull() bool { return os.Getenv("SAGABUS_TEST_FULL") != "" }

// sagaThousand is fewer on Azurite, which a backlog slows to a crawl.
func sagaThousand(r *rig.Rig) int {
	if r.Kind == "azure" && !sagaIsFull() {
		return 120
	}
	return 1000
}

// sagaPassInstant moves the clock on, which on virtual time nothing else does.
func sagaPassInstant() { time.Sleep(time.Millisecond) }

// sagaInvoke runs steps in a known order, which a queue does not give.
func sagaInvoke(r *rig.Rig, c *handlers.HandlersContainer, msgs ...any) {
	r.Helper()
	for _, msg := range msgs {
		r.Must(c.Invoke(r.Context(), msg))
	}
}

func sagaReader(r *rig.Rig) *saga.Reader[sagaData] {
	return saga.NewReader[sagaData](r.Backend(), "orders", "order")
}

func sagaAwait(r *rig.Rig, key, what string, holds func(saga.Snapshot[sagaData]) bool) (s saga.Snapshot[sagaData]) {
	r.Helper()
	r.Eventually(fmt.Sprintf("the saga %.40q to have %s", key, what), func() bool {
		var err error
		if s, err = sagaReader(r).Get(r.Context(), key); errors.Is(err, saga.ErrNotFound) {
			return false
		}
		r.Must(err)
		return holds(s)
	})
	return s
}

// sagaLogIs waits for a log of that length, and compares it.
func sagaLogIs(r *rig.Rig, key string, want ...string) saga.Snapshot[sagaData] {
	r.Helper()
	s := sagaAwait(r, key, fmt.Sprint("the log ", want), func(s saga.Snapshot[sagaData]) bool { return len(s.Data.Log) >= len(want) })
	rig.Equal(r, "the log", s.Data.Log, want)
	return s
}

func sagaIsAbsent(r *rig.Rig, key string) {
	r.Helper()
	_, err := sagaReader(r).Get(r.Context(), key)
	rig.Equal(r, "reading an instance that should not exist", err, saga.ErrNotFound)
}

func sagaHandled(r *rig.Rig, c *handlers.HandlersContainer, n int) {
	r.Helper()
	r.Eventually(fmt.Sprint(n, " handled messages"), func() bool { return c.Stats().Handled >= int64(n) })
}

// sagaSent takes n messages from the queue "out".
func sagaSent(r *rig.Rig, n int) (sent []*envelope.Envelope) {
	r.Helper()
	for _, raw := range r.Take("out", n) {
		e, err := bodies.Parse(r.Storage(), raw)
		r.Must(err)
		sent = append(sent, e)
	}
	return sent
}

// sagaSentAre checks that the queue "out" gets these notes, and holds no others.
func sagaSentAre(r *rig.Rig, notes ...string) {
	r.Helper()
	var got, want []string
	for i, e := range sagaSent(r, len(notes)) {
		got, want = append(got, string(e.Data)), append(want, fmt.Sprintf(`{"Note":%q}`, notes[i]))
	}
	rig.Equal(r, "the sends", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
	r.Eventually("no further sends", func() bool { return r.Depth("out") == 0 })
}

// sagaResponder answers each message to "out" with its own note.
func sagaResponder(r *rig.Rig) *handlers.HandlersContainer {
	c := r.Container("out")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m sagaOut) error { return b.Reply(sagaAnswer(m)) })
	return c
}

func sagaIsLock(c rig.Call) bool { return c.Name == "write" && c.Ops[0].Volatile }

func sagaIsCommit(c rig.Call) bool {
	return len(c.Ops) > 1 && c.Ops[0].Action == persistence.Insert && strings.HasPrefix(c.Ops[0].Key, "s:")
}

func sagaIsSend(c rig.Call) bool { return c.Name == "send" }

// sagaMortal is a process that dies at a driver call: neither that call nor any
// later one reaches the storage.
type sagaMortal struct {
	*handlers.HandlersContainer
	isDead atomic.Bool
}

func sagaDiesAt(r *rig.Rig, isFatal func(rig.Call) bool) *sagaMortal {
	m := &sagaMortal{}
	b := r.Intercepted(func(c rig.Call, do func() error) error {
		if m.isDead.Load() || isFatal(c) {
			m.isDead.Store(true)
			return transport.ErrLeaseLost // which nothing waits out
		}
		return do()
	})
	m.HandlersContainer = r.Container("orders", handlers.WithBackend(b), handlers.WithLease(time.Second))
	return m
}

func (m *sagaMortal) runUntilDead(r *rig.Rig) {
	r.Helper()
	r.Start(m.HandlersContainer)
	r.Eventually("the crash", m.isDead.Load)
	r.Stop(m.HandlersContainer)
}

// sagaReads notes the keys that a process asks for and the pages it gets.
type sagaReads struct {
	persistence.Store
	gets  rig.List[string]
	pages rig.List[[]persistence.Row]
}

func sagaWatchReads(r *rig.Rig) (*backend.Backend, *sagaReads) {
	b := *seam.Open(r.Open())
	reads := &sagaReads{Store: b.Store}
	b.Store = reads
	return seam.Wrap[backend.Backend](&b), reads
}

func (s *sagaReads) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	s.gets.Add(key)
	return s.Store.Get(ctx, p, key)
}

func (s *sagaReads) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	rows, err := s.Store.List(ctx, p, from, to, limit)
	if !strings.HasPrefix(p.Name, "~services") { // a starting process lists its peers
		s.pages.Add(rows)
	}
	return rows, err
}

// listedOnly fails the scenario if a listing gave a row without this prefix.
func (s *sagaReads) listedOnly(r *rig.Rig, prefix string) {
	r.Helper()
	for _, row := range slices.Concat(s.pages.All()...) {
		if !strings.HasPrefix(row.Key, prefix) {
			r.Fatalf("a scan read the row %s", row.Key)
		}
	}
}
