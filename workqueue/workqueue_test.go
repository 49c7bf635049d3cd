package workqueue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/workqueue"
)

func inMemory(t transport.Transport, s persistence.Store) *backend.Backend {
	return backend.New(t, s, memory.NewBlobs(), backend.WithMaxBodySize(1000), backend.WithLogger(slog.New(slog.DiscardHandler)))
}

func TestMistakesNameTheirCause(t *testing.T) {
	b := workqueue.WithBackend(inMemory(memory.NewTransport(), memory.NewStore()))
	add := func(name string, input any, opt workqueue.Option, opts ...workqueue.AddOption) error {
		_, err := workqueue.NewProducer[any, int](name, b, opt).Add(t.Context(), input, opts...)
		return err
	}
	pull := func(opts ...workqueue.Option) error {
		for _, err := range workqueue.NewPullQueue[int]("pull", append(opts, b)...).Messages(t.Context()) {
			return err
		}
		return nil
	}
	for want, err := range map[string]error{
		"letters, digits":           add("my jobs", 1, b),
		"name of a poison queue":    add("jobs-poison", 1, b),
		"durable":                   add("temporary-jobs", 1, b),
		"WithConcurrency got 0":     add("jobs", 1, workqueue.WithConcurrency(0)),
		"WithBare is an option of":  add("jobs", 1, workqueue.WithBare()),
		"cannot be written as JSON": add("jobs", math.NaN(), b),
		"the limit is 1000":         add("jobs", strings.Repeat("x", 1000), b),
		"empty key":                 add("jobs", 1, b, workqueue.WithUniqueKey("", time.Hour)),
		"the window":                add("jobs", 1, b, workqueue.WithUniqueKey("k", 0)),
		"WithPrefetch got -1":       pull(workqueue.WithPrefetch(-1)),
		"names the queue itself":    pull(workqueue.WithDeadLetterQueue("pull")),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAResultThatCannotBeKeptPoisonsItsJob(t *testing.T) {
	q := workqueue.New("jobs", func(_ context.Context, result string) (any, error) {
		return map[string]any{"cannot be written": math.NaN(), "the limit is": strings.Repeat("x", 1000)}[result], nil
	}, workqueue.WithBackend(inMemory(memory.NewTransport(), memory.NewStore())))
	defer inBackground(q.Run)()
	for _, want := range []string{"cannot be written", "the limit is"} {
		id, err := q.Add(t.Context(), want)
		check(err)
		if _, err := q.Wait(t.Context(), id); !errors.Is(err, workqueue.ErrPoisoned) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a poisoned job with %q", err, want)
		}
	}
}

// deadLettering is a broker that sets every message aside by itself.
type deadLettering struct{ *memory.Transport }

func (d deadLettering) Send(ctx context.Context, msgs []transport.Message) error {
	msgs[0].Queue += "-poison"
	return d.Transport.Send(ctx, msgs)
}

func (d deadLettering) Peek(ctx context.Context, queue string, limit int) ([]transport.Delivery, error) {
	found, err := d.Transport.Peek(ctx, queue, limit)
	for i := range found {
		found[i].DeadLettered = "MaxDeliveryCountExceeded"
	}
	return found, err
}

func TestAJobThatTheBrokerSetsAsideShowsAsPoisoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := workqueue.New("jobs", func(context.Context, int) (int, error) { return 0, nil },
			workqueue.WithBackend(inMemory(deadLettering{memory.NewTransport()}, memory.NewStore())))
		defer inBackground(q.Run)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		id, err := q.Add(ctx, 1)
		check(err)
		if _, err := q.Wait(ctx, id); !errors.Is(err, workqueue.ErrPoisoned) || !strings.Contains(err.Error(), "MaxDeliveryCountExceeded") {
			t.Errorf("got %v", err)
		}
	})
}

// slowCompletions stores a job's result long after its time was taken.
type slowCompletions struct{ persistence.Store }

func (s slowCompletions) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	if slices.ContainsFunc(ops, func(op persistence.Op) bool { return strings.Contains(op.Key, "completed") }) {
		time.Sleep(20 * time.Second)
	}
	return s.Store.Write(ctx, p, ops)
}

func TestWatchSeesALateWriteOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := workqueue.New("jobs", func(context.Context, int) (int, error) { return 0, nil },
			workqueue.WithBackend(inMemory(memory.NewTransport(), slowCompletions{memory.NewStore()})))
		defer inBackground(q.Run)()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		id, err := q.Add(ctx, 1)
		check(err)
		var seen []string
		for job, err := range q.Watch(ctx, time.Time{}) {
			check(err)
			seen = append(seen, job.ID)
		}
		if !slices.Equal(seen, []string{id}) {
			t.Errorf("saw %v, want %s once", seen, id)
		}
	})
}

func TestAPullLoopTakesASessionInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type Step struct{ N int }
		b := inMemory(memory.NewTransport(), memory.NewStore())
		for n := range 3 {
			check(sendonly.New(b).Send(t.Context(), Step{n}, "pull", bus.InSession("s")))
		}
		q := workqueue.NewPullQueue[Step]("pull", workqueue.WithBackend(b), workqueue.WithIdleTimeout(time.Minute))
		defer q.Close()
		var got []int
		for m, err := range q.Messages(t.Context()) {
			check(errors.Join(err, m.Ack()))
			got = append(got, m.Body.N)
		}
		if !slices.Equal(got, []int{0, 1, 2}) {
			t.Errorf("got %v", got)
		}
	})
}
