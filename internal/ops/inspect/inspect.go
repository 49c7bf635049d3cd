// Package inspect is what operators see of a back end, written once for the
// command line and the dashboard. It needs none of the services' Go types. The
// JSON form of its results is what the command prints for --json. Package repair
// acts on the poison messages that it finds.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

var (
	// ErrNotFound marks the errors for something that is not there.
	ErrNotFound = errors.New("not found")
	// ErrInvalid marks the errors for a request that makes no sense.
	ErrInvalid = errors.New("invalid request")
)

type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// NotFound returns an error that is ErrNotFound.
func NotFound(format string, args ...any) error {
	return markedError{fmt.Errorf(format, args...), ErrNotFound}
}

// Invalid returns an error that is ErrInvalid.
func Invalid(format string, args ...any) error {
	return markedError{fmt.Errorf(format, args...), ErrInvalid}
}

// Inspector looks at one back end. It is safe for concurrent use.
type Inspector struct {
	backend *storage.Backend
	named   []string
	// sweeping holds a turn per queue, since two sweeps would each hide messages
	// from the other.
	sweeping sync.Map
}

// New returns an inspector. The named services add to those that it finds, each
// as NAME or as NAME=POISON-QUEUE.
func New(b *storage.Backend, named ...string) *Inspector {
	return &Inspector{backend: b, named: named}
}

// Backend returns what the inspector looks at.
func (in *Inspector) Backend() *storage.Backend { return in.backend }

func (in *Inspector) serviceName(name string) (string, error) {
	folded, err := names.Service(in.backend.Prefix, name)
	if err != nil {
		return "", Invalid("%w", err)
	}
	return folded, nil
}

// each maps items to results, sixteen at a time, and stops at the first error.
func each[T, R any](ctx context.Context, items []T, f func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	return results, storage.SideBySide(ctx, 16, len(items), func(ctx context.Context, i int) (err error) {
		results[i], err = f(ctx, items[i])
		return err
	})
}

// Sweep is browse.Sweep, one at a time for each queue.
func (in *Inspector) Sweep(ctx context.Context, queue string, limit int, visit func(*browse.Sweeper, []transport.Delivery) bool) (unseen int, err error) {
	stored, _ := in.sweeping.LoadOrStore(queue, make(chan struct{}, 1))
	turn := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	return browse.Sweep(ctx, in.backend, queue, limit, visit)
}
