package service

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/sagas"
)

// Build is what a container can read, for holding against a back end.
type Build struct {
	*Ready
	Readable
	// Types is keyed by wire name.
	Types map[string]reflect.Type
	// Unsubscribed has the types that a start would drop from each topic; none means all.
	Unsubscribed map[string][]string
	// NotSetUp is why an empty back end stands in for the environment's, or nil.
	NotSetUp error
}

// Readable is what registrations tell of the stored data that they read.
type Readable struct {
	Sagas []*sagas.Saga
	// Jobs is nil unless the container is a work queue's.
	Jobs *JobTypes
}

// Saga returns nil for a name that is not registered.
func (r Readable) Saga(name string) *sagas.Saga {
	if i := slices.IndexFunc(r.Sagas, func(s *sagas.Saga) bool { return s.Name == name }); i >= 0 {
		return r.Sagas[i]
	}
	return nil
}

// JobTypes report why a job's input or result does not fit a work queue.
type JobTypes struct {
	Input  func(e *envelope.Envelope, body []byte) error
	Result func(body []byte) error
}

// Describe wires the container like Prepare, but writes and creates nothing. The caller
// closes the result.
func (c *Container) Describe(ctx context.Context) (*Build, error) {
	b, name := &Build{Ready: &Ready{config: c.Config}}, c.Name
	if b.config.Backend == nil {
		opened, err := backend.FromEnv(drivers.OnlyLooking(ctx), backend.WithLogger(b.config.Logger), backend.WithoutCreate())
		if errors.Is(err, drivers.ErrNotSetUp) {
			b.NotSetUp, opened = err, backend.New(memory.NewTransport(), memory.NewStore(), memory.NewBlobs())
		} else if err != nil {
			return nil, err
		}
		b.config.Backend = opened
		b.OnClose(func(context.Context) error { return opened.Close() })
	}
	if _, err := b.openBackend(ctx); err != nil {
		return nil, errors.Join(err, b.Close(ctx))
	}
	w := c.wire(ctx, b.Ready, &name)
	if len(w.mistakes) == 0 {
		b.assemble(name, w)
	}
	if len(w.mistakes) > 0 {
		return nil, errors.Join(fmt.Errorf("the service %.80q could not start:\n%w", c.Name, errors.Join(w.mistakes...)), b.Close(ctx))
	}
	b.Readable, b.Types, b.Unsubscribed = w.Readable, w.types, w.unsubscribed
	return b, nil
}
