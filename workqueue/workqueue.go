// Package workqueue runs background work without a whole service, on every back
// end. A [Queue] runs a function on durable jobs and keeps their results. A
// [PullQueue] hands messages to a for loop, and can share its queue with programs
// in other languages.
package workqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/monitor"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// base is what both kinds of queue have: settings, and a back end from the first
// use on.
type base struct {
	settings
	name string
	// typeMistake waits for the first use. A queue may be a package's variable, and then
	// be made before the protobuf codec is initialised.
	typeMistake func() error

	mu     sync.Mutex
	opened *backend.Backend
}

// open keeps no error, so that a later call tries again.
func (q *base) open(ctx context.Context) (b *storage.Backend, name string, err error) {
	if err := q.mistakes(); err != nil {
		return nil, "", err
	}
	if b, err = q.storage(ctx); err != nil {
		return nil, "", err
	}
	b = b.Patient()
	if q.format != enveloped {
		return b, q.name, cmp.Or(names.Text("the queue's name", q.name), b.Unencrypted.AllowClear(b.Keys, "bare", q.name))
	}
	if name, err = names.Service(b.Prefix, q.name); err == nil && names.IsTemporary(name) {
		err = fmt.Errorf("a work queue is durable, so its name cannot start with %q: choose another", names.TemporaryPrefix)
	}
	return b, name, err
}

func (q *base) mistakes() error {
	if err := errors.Join(q.mistake, q.typeMistake()); err != nil {
		return fmt.Errorf("the queue %.80q cannot be used:\n%w", q.name, err)
	}
	return nil
}

func (q *base) storage(ctx context.Context) (b *storage.Backend, err error) {
	if q.Backend != nil {
		b = seam.Open(q.Backend)
		return b, b.Err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.opened == nil {
		if q.opened, err = backend.FromEnv(ctx); err != nil {
			return nil, err
		}
	}
	return seam.Open(q.opened), nil
}

func (q *base) close() (err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.opened != nil {
		err, q.opened = q.opened.Close(), nil
	}
	return err
}

// container returns a service with one route, which takes every message.
func (q *base) container(b *storage.Backend, run func(context.Context, *worker.Attempt) error) *service.Container {
	c := &service.Container{Name: q.name, Config: q.Config}
	c.Config.Backend = seam.Wrap[backend.Backend](b)
	monitor.Options{}.Watch(c)
	c.Register(service.Route, func(w *service.Wiring) {
		w.AddRoute(reflect.TypeFor[bus.Raw](), &worker.Route{Name: "workqueue", Run: run, Policy: worker.Policy{Limits: q.routeLimits()}}, false)
	})
	return c
}

// decode reads JSON, or what another sender's content type says. A body that does not
// fit is a permanent failure.
func decode[T any](contentType string, body []byte) (value T, err error) {
	if string(body) == "null" {
		return value, nil // a nil pointer stays one
	}
	return worker.Decode[T](&envelope.Envelope{Attributes: envelope.Attributes{Type: reflect.TypeFor[T]().String(), ContentType: contentType}}, body)
}

// checkType keeps the message of one named type from being read as another, which
// JSON would mostly allow.
func checkType[T any](e *envelope.Envelope, alsoTakes string) error {
	name, err := names.Message(reflect.TypeFor[T]())
	if err != nil || e.Type == name || e.Type == alsoTakes {
		return nil
	}
	return &worker.Failure{Err: bus.Permanent(fmt.Errorf(
		"the message has the type %.200q and this queue takes %q: send it elsewhere, or give the Go type a MessageName() string method", e.Type, name))}
}

func encode[T any](what string, value T) ([]byte, error) {
	body, err := codec.Encode(&value)
	if err != nil {
		return nil, bus.Permanent(fmt.Errorf("%s: %w", what, err))
	}
	return body, nil
}
