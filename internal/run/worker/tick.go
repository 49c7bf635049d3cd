package worker

import (
	"context"

	"github.com/sagabus/sagabus/internal/send/recurring"
)

// arriveAsTick drops a recurring message if another copy of it counts.
func (m *message) arriveAsTick(ctx context.Context) (_ verdict, isDecided bool) {
	isVoid, err := recurring.Arrive(ctx, m.Backend, m.Service, m.env)
	switch {
	case err != nil:
		return m.verdictFor(err), true
	case isVoid:
		return m.duplicate(ctx), true
	}
	m.env.Tick = ""
	return verdict{}, false
}
