package worker

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

// arriveAsTick drops a recurring message if another copy of it counts.
func (m *message) arriveAsTick(ctx context.Context) (_ verdict, isDecided bool) {
	isVoid, err := recurring.Arrive(ctx, m.Backend, m.Service, m.env)
	switch {
	case err != nil:
		return m.verdictFor(err), true
	case isVoid:
		m.Counters.Duplicates.Add(1)
		m.tellObservers(ctx, Duplicate, envelope.Failure{})
		return verdict{outcome: Duplicate}, true
	}
	m.env.Tick = ""
	return verdict{}, false
}

// Compute runs the user's function outside any attempt. A panic is an error, and a
// function that hangs does not hold up a stop.
func Compute[T any](ctx context.Context, f func() T) (none T, _ error) {
	var result T
	select {
	case err := <-spawn(func() error { result = f(); return nil }):
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
