// Package hosting tests what needs Azure Storage or a process's own settings:
// the Functions host's stand-in, injected clients and large streams.
package hosting

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver/functionshost"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	opened struct{ Key string }
	added  struct{ Key string }
	closed struct{ Key string }
	step   struct{ N int }
)

type tally struct{ Sum int }

type counter struct{ whileOpening func() }

func (c counter) Define(d *saga.Definition[tally]) {
	saga.StartedBy(d, func(m opened) string { return m.Key }, func(context.Context, *saga.Instance[tally], opened) error {
		c.whileOpening()
		return nil
	})
	saga.On(d, func(m added) string { return m.Key }, func(_ context.Context, s *saga.Instance[tally], _ added) error {
		s.Data.Sum++
		return nil
	})
	saga.On(d, func(m closed) string { return m.Key }, func(_ context.Context, s *saga.Instance[tally], _ closed) error {
		s.Complete()
		return nil
	})
}

// host runs containers as one Function app, with its requests passed through wrap.
func host(r *rig.Rig, wrap func(http.Handler) http.Handler, containers ...*handlers.HandlersContainer) *functionshost.Host {
	dir, handler := r.TempDir(), functions.Handler(containers...)
	r.Must(functions.Generate(dir, "handler", containers...))
	if wrap != nil {
		handler = wrap(handler)
	}
	server := httptest.NewServer(handler)
	r.Cleanup(func() {
		server.Close()
		for _, c := range containers {
			r.Stop(c)
		}
	})
	return functionshost.Start(r.T, dir, r.URL, server.URL)
}

// awaitQueued waits until a service's messages have been sent back n times.
func awaitQueued(r *rig.Rig, service string, n int) (handlers.Option, func()) {
	var sends rig.List[bool]
	return handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name == "send" && strings.HasSuffix(c.Messages[0].Queue, service) {
			sends.Add(true)
		}
		return do()
	})), func() { sends.Await(r, n) }
}

func sumOf(r *rig.Rig, service string) int {
	stored, _ := saga.NewReader[tally](r.Backend(), service, "counter").Get(r.Context(), "k") // zero until it starts
	return stored.Data.Sum
}

// pastTheHostsLimit is more deliveries than the host allows one message.
const pastTheHostsLimit = 6

var hosted = map[string]func(r *rig.Rig){
	"retries outlast the host's limit, logs come back and poison has its reason": func(r *rig.Rig) {
		c := r.Container("flaky", handlers.WithMaxAttempts(pastTheHostsLimit))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ step) error {
			b.Logger().Info("trying", "attempt", b.Message().Attempt)
			return errors.New("out of stock")
		})
		h := host(r, nil, c)
		r.Send(step{}, "flaky")
		failure := r.Poison("flaky", 1)[0].Failure
		rig.Equal(r, "failure", []any{failure.Error, failure.Attempts, h.Failures()}, []any{"out of stock", pastTheHostsLimit, 0})
		r.Eventually("the last response", func() bool { return strings.Contains(h.Log(), "went to the poison queue") })
		r.Contains(h.Log(), "msg=trying", "attempt=6", "message_type=hosting.step")
	},
	"an early message waits for its starter": func(r *rig.Rig) {
		counted, awaitWaits := awaitQueued(r, "early", pastTheHostsLimit)
		c := r.Container("early", counted)
		saga.Register(c, "counter", counter{func() {}}, saga.EarlyWait(time.Hour))
		h := host(r, nil, c)
		r.Send(added{"k"}, "early")
		awaitWaits()
		r.Send(opened{"k"}, "early")
		r.Eventually("the early message", func() bool { return sumOf(r, "early") == 1 })
		rig.Equal(r, "failures", h.Failures(), 0)
	},
	"a message waits for another process's lock": func(r *rig.Rig) {
		counted, awaitWaits := awaitQueued(r, "locked", 2)
		holder, c := r.Container("locked"), r.Container("locked", counted, handlers.WithMaxAttempts(1))
		saga.Register(c, "counter", counter{func() {}})
		h := host(r, nil, c)
		saga.Register(holder, "counter", counter{func() {
			r.Send(added{"k"}, "locked")
			awaitWaits()
		}})
		r.Must(holder.Invoke(r.Context(), opened{"k"}))
		r.Stop(holder)
		r.Eventually("the waiting message", func() bool { return sumOf(r, "locked") == 1 })
		rig.Equal(r, "failures", h.Failures(), 0)
	},
	"a message that is not due hops until it is": func(r *rig.Rig) {
		c := r.Container("later")
		got := rig.Collect[step](c)
		h := host(r, nil, c)
		soon := time.Now().Add(2 * time.Second)
		for _, due := range []time.Time{soon.AddDate(0, 1, 0), soon} { // as each is after a hop
			r.Enqueue("later", []byte(`{"specversion":"1.0","id":"1","source":"s","type":"hosting.step","sbdue":"`+due.Format(time.RFC3339Nano)+`"}`))
		}
		if got.Await(r, 1); time.Now().Before(soon) {
			r.Error("the message came early")
		}
		r.Eventually("only next month's message", func() bool { return r.Depth("later") == 1 })
		rig.Equal(r, "runs and failures", []int{len(got.All()), h.Failures()}, []int{1, 0})
	},
	"a session keeps its order through a retry": func(r *rig.Rig) {
		c := r.Container("ordered")
		var order rig.List[int]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m step) error {
			if m.N == 1 && b.Message().Attempt == 1 {
				return errors.New("not yet")
			}
			order.Add(m.N)
			return nil
		})
		for n := range 5 {
			r.Send(step{n}, "ordered", bus.InSession("k"))
		}
		h := host(r, nil, c)
		rig.Equal(r, "order", order.Await(r, 5), []int{0, 1, 2, 3, 4})
		rig.Equal(r, "failures", h.Failures(), 0)
	},
	"the timer keeps house for an idle service": func(r *rig.Rig) {
		c := r.Container("idle", handlers.WithBackend(r.Open(backend.WithRetention(time.Second))))
		saga.Register(c, "counter", counter{func() {}})
		r.Must(errors.Join(c.Invoke(r.Context(), opened{"k"}), c.Invoke(r.Context(), closed{"k"})))
		if len(r.Rows("idle")) == 0 {
			r.Fatal("the saga stored nothing")
		}
		host(r, nil, c)
		r.Eventually("an empty table", func() bool { return len(r.Rows("idle")) == 0 })
	},
	"a plain message whose answer is lost counts once": func(r *rig.Rig) {
		c := r.Container("plain")
		handlers.AcceptPlain[added](c)
		saga.Register(c, "counter", counter{func() {}})
		r.Must(c.Invoke(r.Context(), opened{"k"}))
		var posts rig.List[bool]
		host(r, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path == "/plain" && posts.Add(true) == 1 {
					w.WriteHeader(http.StatusBadGateway)
					w = httptest.NewRecorder()
				}
				next.ServeHTTP(w, request)
			})
		}, c)
		for range 2 {
			r.Send(added{"k"}, "plain", bus.Plain())
		}
		r.Eventually("an empty queue", func() bool { return r.Depth("plain") == 0 })
		rig.Equal(r, "sum", sumOf(r, "plain"), 2)
	},
	"what the host poisoned can be read and retried": func(r *rig.Rig) {
		c, poison := r.Container("down"), r.Container("down-poison")
		got := rig.Collect[step](c)
		var rescued rig.List[rig.Got[step]]
		handlers.RegisterFunc(poison, func(_ context.Context, b *bus.Bus, m step) error {
			rescued.Add(rig.Got[step]{Msg: m, Metadata: b.Message()})
			return b.Forward("down")
		})
		host(r, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path == "/down" && len(rescued.All()) == 0 {
					w.WriteHeader(http.StatusBadGateway)
				} else {
					next.ServeHTTP(w, request)
				}
			})
		}, c, poison)
		r.Send(step{4}, "down", bus.WithID("first"))
		both := slices.Concat(got.Await(r, 1), rescued.All())
		rig.Equal(r, "messages", []any{both[0].ID, both[0].Msg, both[1].Msg, both[1].Failure == nil}, []any{"first", step{4}, step{4}, true})
	},
	"text that is not base64 gets through":   takesTextThatIsNotBase64,
	"a service may be named host":            servesAServiceNamedHost,
	"what the host poisoned does not expire": preservesTheHostsPoison,
	"the account's clients can be injected":  injectsClients,
	"a retry outlives the queue's expiry":    outlivesExpiry,
}

// inGeneratedApp makes the working directory one with a generated host.json, where the
// handler looks for it.
func inGeneratedApp(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := functions.Generate(".", "handler", handlers.NewContainer("unused")); err != nil {
		t.Fatal(err)
	}
}

func TestOnAzurite(t *testing.T) {
	shared := rig.On(t, "azure")
	inGeneratedApp(t)
	shared.Backend()
	for name, run := range hosted {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := *shared
			r.T = t
			run(&r)
		})
	}
}
