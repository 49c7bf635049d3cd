package rig

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
)

// List collects values from any goroutine. The zero value is ready.
type List[T any] struct {
	mu    sync.Mutex
	items []T
}

// Add appends a value, and returns how many there are now.
func (l *List[T]) Add(item T) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
	return len(l.items)
}

// All returns the values so far.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// Await waits for at least n values, and returns all.
func (l *List[T]) Await(r *Rig, n int) []T {
	r.Helper()
	r.Eventually(fmt.Sprintf("%d of %s", n, reflect.TypeFor[T]()), func() bool { return len(l.All()) >= n })
	return l.All()
}

// Got is a message that a handler was given.
type Got[M any] struct {
	Msg M
	bus.Metadata
}

// Collect registers a handler that keeps what it gets.
func Collect[M any](c *handlers.HandlersContainer) *List[Got[M]] {
	got := &List[Got[M]]{}
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, msg M) error {
		got.Add(Got[M]{Msg: msg, Metadata: b.Message()})
		return nil
	})
	return got
}

// Poison waits for n messages in a service's poison queue, and takes them out.
func (r *Rig) Poison(service string, n int) []*envelope.Envelope {
	r.Helper()
	var poison []*envelope.Envelope
	for _, raw := range r.Take(service+"-poison", n) {
		e, err := bodies.Parse(r.Storage(), raw)
		r.Must(err)
		poison = append(poison, e)
	}
	return poison
}

// Retry puts a poison message back into its service's queue.
func (r *Rig) Retry(e *envelope.Envelope) {
	r.Helper()
	raw, err := e.MarshalJSON()
	r.Must(err)
	r.Enqueue(e.Failure.Service, raw)
}

// Equal fails the scenario if two values differ.
func Equal[T any](r *Rig, what string, got, want T) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Errorf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

// Contains fails the scenario if a text lacks any of the parts.
func (r *Rig) Contains(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is missing from: %.2000s", part, text)
		}
	}
}

// Log keeps what the bus logs, and shows its end if the scenario fails.
type Log struct {
	slog.Handler
	mu   sync.Mutex
	text bytes.Buffer
}

func newLog(t *testing.T) *Log {
	l := &Log{}
	l.Handler = slog.NewTextHandler(l, nil)
	t.Cleanup(func() {
		if text := l.String(); t.Failed() {
			t.Log("the log ends:\n" + text[max(0, len(text)-6000):])
		}
	})
	return l
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
