package acceptance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

type PullTask struct {
	Name string `json:"name"`
}

func pullQueue[T any](r *rig.Rig, name string, opts ...workqueue.Option) *workqueue.PullQueue[T] {
	if r.Kind == "servicebus" {
		// A message that is on its way to a link when that closes stays locked.
		opts = append(opts, workqueue.WithLease(5*time.Second))
	}
	q := workqueue.NewPullQueue[T](name, workqueueOptions(r.Backend(), opts...)...)
	r.Cleanup(func() { r.Must(q.Close()) })
	return q
}

func pullPublish[T any](r *rig.Rig, q *workqueue.PullQueue[T], bodies ...T) {
	r.Helper()
	for _, body := range bodies {
		r.Must(q.Publish(r.Context(), body))
	}
}

// pullEach shows n messages to f and leaves the loop.
func pullEach[T any](r *rig.Rig, q *workqueue.PullQueue[T], n int, f func(*workqueue.Message[T])) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	for m, err := range q.Messages(ctx) {
		r.Must(err)
		f(m)
		if n--; n == 0 {
			return
		}
	}
	r.Fatalf("%d messages did not come", n)
}

func pullTake[T any](r *rig.Rig, q *workqueue.PullQueue[T], n int) (bodies []T) {
	r.Helper()
	pullEach(r, q, n, func(m *workqueue.Message[T]) {
		bodies = append(bodies, m.Body)
		r.Must(m.Ack())
	})
	return bodies
}

// pullAzuriteVersion asks for a version of the API that Azurite knows.
type pullAzuriteVersion struct{}

func (pullAzuriteVersion) Do(req *policy.Request) (*http.Response, error) {
	req.Raw().Header["x-ms-version"] = []string{"2023-11-03"} // not Set: the SDK uses this spelling
	return req.Next()
}

// pullPlainClient returns the send and receive of the back end's own client.
func pullPlainClient(r *rig.Rig, queue string) (send func(string), receive func() (string, bool)) {
	queue = r.Storage().Queue(queue)
	if r.Kind == "rabbitmq" {
		conn, err := amqp.Dial(r.URL)
		r.Must(err)
		r.Cleanup(func() { _ = conn.Close() })
		ch, err := conn.Channel()
		r.Must(err)
		_, err = ch.QueueDeclare(queue, true, false, false, false, nil)
		r.Must(err)
		return func(text string) { r.Must(ch.Publish("", queue, true, false, amqp.Publishing{Body: []byte(text)})) },
			func() (string, bool) {
				d, ok, err := ch.Get(queue, true)
				r.Must(err)
				return string(d.Body), ok
			}
	}
	client, err := azqueue.NewQueueClientFromConnectionString(r.URL, queue, &azqueue.ClientOptions{
		ClientOptions: policy.ClientOptions{PerCallPolicies: []policy.Policy{pullAzuriteVersion{}}},
	})
	r.Must(err)
	_, err = client.Create(r.Context(), nil)
	r.Must(err)
	send = func(text string) {
		_, err := client.EnqueueMessage(r.Context(), text, nil)
		r.Must(err)
	}
	return send, func() (string, bool) {
		got, err := client.DequeueMessage(r.Context(), nil)
		if r.Must(err); len(got.Messages) == 0 {
			return "", false
		}
		m := got.Messages[0]
		_, err = client.DeleteMessage(r.Context(), *m.MessageID, *m.PopReceipt, nil)
		r.Must(err)
		return *m.MessageText, true
	}
}

var _ = scenarios(
	rig.Scenario{Name: "a pull loop yields typed, text and byte messages", Run: func(r *rig.Rig) {
		for i, format := range [][]workqueue.Option{nil, {workqueue.WithBareBase64()}} {
			name := fmt.Sprint("pull", i)
			typed, text, raw := pullQueue[PullTask](r, name, format...), pullQueue[string](r, name, format...), pullQueue[[]byte](r, name, format...)
			pullPublish(r, typed, PullTask{"<a>"})
			rig.Equal(r, "typed", pullTake(r, typed, 1), []PullTask{{"<a>"}})
			texts := []string{"", `"quoted"`, "null", "test", "\xff"}
			pullPublish(r, text, texts...)
			rig.Equal(r, "text", slices.Sorted(slices.Values(pullTake(r, text, len(texts)))), texts)
			bodies := [][]byte{{0, 255}, []byte(" {} ")}
			if format == nil {
				bodies = append(bodies, bytes.Repeat([]byte{200}, 100<<10))
			}
			pullPublish(r, raw, bodies...)
			rig.Equal(r, "bytes", slices.SortedFunc(slices.Values(pullTake(r, raw, len(bodies))), bytes.Compare), bodies)
		}
		live, _ := r.Blobs()
		rig.Equal(r, "blobs", live, nil)
	}},

	rig.Scenario{Name: "a pull loop ends after its idle time, with its context, or with an outage's error", Run: func(r *rig.Rig) {
		const idle = 300 * time.Millisecond
		began := time.Now()
		for m, err := range pullQueue[int](r, "pull", workqueue.WithIdleTimeout(idle)).Messages(r.Context()) {
			r.Errorf("an empty queue gave %v, %v", m, err)
		}
		rig.Equal(r, "waited", time.Since(began) >= idle, true)

		q := pullQueue[int](r, "pull")
		pullPublish(r, q, 1, 2)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		taken := 0
		for m, err := range q.Messages(ctx) {
			r.Must(err)
			cancel()
			r.Must(m.Ack())
			taken++
		}
		rig.Equal(r, "taken", taken, 1)

		down := r.Intercepted(func(rig.Call, func() error) error { return rig.ErrInjected })
		var last error
		for _, last = range pullQueue[int](r, "other", workqueue.WithIdleTimeout(idle), workqueue.WithBackend(down)).Messages(r.Context()) {
		}
		workqueueIs(r, last, rig.ErrInjected)
	}},

	rig.Scenario{Name: "Ack and Nack work once, from any goroutine, also after the loop", Run: func(r *rig.Rig) {
		q := pullQueue[int](r, "pull", workqueue.WithPrefetch(2))
		pullPublish(r, q, 1, 2, 3, 4)
		var held []*workqueue.Message[int]
		pullEach(r, q, 4, func(m *workqueue.Message[int]) { held = append(held, m) })
		var calls sync.WaitGroup
		var succeeded atomic.Int64
		for _, m := range slices.Repeat(held[:3], 3) {
			calls.Go(func() {
				if err := m.Ack(); err == nil {
					succeeded.Add(1)
				} else {
					workqueueIs(r, err, workqueue.ErrSettled)
				}
			})
		}
		calls.Wait()
		rig.Equal(r, "acks", succeeded.Load(), 3)
		workqueueIs(r, held[0].Nack(nil), workqueue.ErrSettled)

		r.Must(q.Close())
		workqueueIs(r, held[3].Ack(), workqueue.ErrLeaseLost)
		rig.Equal(r, "given back by Close", pullTake(r, pullQueue[int](r, "pull"), 1), []int{held[3].Body})
	}},

	rig.Scenario{Name: "a nacked message comes again after the delay and then goes to the dead-letter queue", Run: func(r *rig.Rig) {
		const delay = 300 * time.Millisecond
		for i, format := range [][]workqueue.Option{nil, {workqueue.WithBare()}} {
			name := fmt.Sprint("pull", i)
			q := pullQueue[PullTask](r, name, append(format, workqueue.WithRetryDelay(delay), workqueue.WithMaxRetries(2), workqueue.WithDeadLetterQueue(name+"-dead"))...)
			pullPublish(r, pullQueue[string](r, name, format...), "no task")
			pullPublish(r, q, PullTask{"again"}, PullTask{"hopeless"})
			var attempts []int
			var nacked time.Time
			pullEach(r, q, 4, func(m *workqueue.Message[PullTask]) {
				if m.Body.Name == "hopeless" {
					r.Must(m.Nack(bus.Permanent(errors.New("no use"))))
					return
				}
				rig.Equal(r, "waited", time.Since(nacked) >= delay-10*time.Millisecond, true)
				attempts, nacked = append(attempts, m.Attempt), time.Now()
				r.Must(m.Nack(errors.New("not today")))
			})
			rig.Equal(r, "attempts", attempts, []int{1, 2, 3})
			r.Contains(string(bytes.Join(r.Take(name+"-dead", 3), nil)), "no task", `{"name":"again"}`, "hopeless")
		}
	}},

	rig.Scenario{Name: "receive-and-delete removes a message before the loop gets it", Run: func(r *rig.Rig) {
		q := pullQueue[int](r, "pull", workqueue.WithReceiveAndDelete())
		pullPublish(r, q, 1, 2)
		first := 0
		pullEach(r, q, 1, func(m *workqueue.Message[int]) {
			first = m.Body
			workqueueIs(r, m.Nack(nil), workqueue.ErrSettled)
		})
		r.Must(q.Close())
		rig.Equal(r, "the prefetched one", pullTake(r, pullQueue[int](r, "pull"), 1), []int{3 - first})
		r.Eventually("an empty queue", func() bool { return r.Depth("pull") == 0 })
	}},

	rig.Scenario{Name: "a held message's lease is renewed", Run: func(r *rig.Rig) {
		renewals := &rig.List[error]{}
		watched := r.Intercepted(func(c rig.Call, do func() error) error {
			err := do()
			if c.Name == "renew" {
				renewals.Add(err)
			}
			return err
		})
		q := pullQueue[int](r, "pull", workqueue.WithLease(5*time.Second), workqueue.WithBackend(watched))
		pullPublish(r, q, 1)
		pullEach(r, q, 1, func(m *workqueue.Message[int]) {
			r.Must(errors.Join(renewals.Await(r, 4)...)) // past the first lease's end
			r.Must(m.Ack())
		})
	}},

	rig.Scenario{Name: "leaving a pull loop releases what was prefetched, and spends no attempt", Run: func(r *rig.Rig) {
		q := pullQueue[int](r, "pull", workqueue.WithLease(5*time.Minute), workqueue.WithMaxRetries(0))
		pullPublish(r, q, 1, 2, 3, 4, 5)
		var got []int
		for range 5 {
			pullEach(r, q, 1, func(m *workqueue.Message[int]) {
				got = append(got, m.Body*m.Attempt)
				r.Must(m.Ack())
			})
		}
		rig.Equal(r, "messages", slices.Sorted(slices.Values(got)), []int{1, 2, 3, 4, 5})
	}},

	rig.Scenario{Name: "a bare message that cannot be dead-lettered stays in its queue", Run: func(r *rig.Rig) {
		pullPublish(r, pullQueue[int](r, "pull", workqueue.WithBare()), 1)
		var acks atomic.Int64
		refusing := r.Intercepted(func(c rig.Call, do func() error) error {
			switch c.Name {
			case "send":
				return storage.Refuse(rig.ErrInjected)
			case "ack":
				acks.Add(1)
			}
			return do()
		})
		q := pullQueue[int](r, "pull", workqueue.WithBare(), workqueue.WithMaxRetries(0), workqueue.WithBackend(refusing))
		pullEach(r, q, 1, func(m *workqueue.Message[int]) { workqueueIs(r, m.Nack(nil), rig.ErrInjected) })
		rig.Equal(r, "acks", acks.Load(), 0)
	}},

	rig.Scenario{Name: "bare JSON and text share a queue with the plain client", Run: func(r *rig.Rig) {
		name := map[string]string{"azure": "tasks", "rabbitmq": "Task_queue.v1"}[r.Kind]
		if name == "" {
			r.Skip("this is about RabbitMQ and Storage Queues")
		}
		send, receive := pullPlainClient(r, name)
		_, receiveDead := pullPlainClient(r, name+"-poison")
		await := func(receive func() (string, bool)) (text string) {
			r.Eventually("a message for the plain client", func() (ok bool) {
				text, ok = receive()
				return ok
			})
			return text
		}
		typed, text := pullQueue[PullTask](r, name, workqueue.WithBare()), pullQueue[string](r, name, workqueue.WithBare(), workqueue.WithMaxRetries(1))
		pullPublish(r, typed, PullTask{"<é>"})
		rig.Equal(r, "JSON out", await(receive), `{"name":"<é>"}`)
		send("\ufeff{\"name\": \"in\"}\r\n")
		rig.Equal(r, "JSON in", pullTake(r, typed, 1), []PullTask{{"in"}})

		for _, body := range []string{"test", "a & b <c>"} { // the first is also base64
			pullPublish(r, text, body)
			rig.Equal(r, "text out", await(receive), body)
			send(body)
			pullEach(r, text, 2, func(m *workqueue.Message[string]) {
				rig.Equal(r, "text in", m.Body, body)
				r.Must(m.Nack(nil))
			})
			rig.Equal(r, "dead letter", await(receiveDead), body)
		}
		workqueueIs(r, text.Publish(r.Context(), strings.Repeat("x", r.Storage().Transport.Limits().MaxBytes+1)), bus.ErrTooLarge)

		if r.Kind == "azure" {
			encoded := pullQueue[string](r, name, workqueue.WithBareBase64())
			pullPublish(r, encoded, "hi")
			rig.Equal(r, "base64 out", await(receive), "aGk=")
			send("aGk=")
			rig.Equal(r, "base64 in", pullTake(r, encoded, 1), []string{"hi"})
		}
	}},
)
