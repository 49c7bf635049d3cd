package worker

import (
	"context"
	"errors"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/transport"
)

// drainSession takes a turn at the session that a notice is for, and handles each
// entry of its log as a message of its own.
func (m *message) drainSession(ctx context.Context) verdict {
	// The whole session relies on this notice. It is written anew after crashes, so
	// that no host or broker sets it aside for what one of the entries did.
	if m.unexplained > 1 {
		return verdict{outcome: Waiting}
	}
	hasBegun := false
	done, delay, err := sessions.Reader{
		Backend: m.Backend, Service: m.Service, Lease: m.LeaseTime, OnePerDelivery: m.OneMessagePerDelivery,
		TakesOver: m.env.Progress.Called != envelope.Called{},
		Ready: func(ctx context.Context) error {
			if m.slot.Stopping() || m.isPausedUnderHost(ctx) {
				return receive.ErrStopping
			}
			if hasBegun {
				m.slot.Park() // messages that wait for a slot go first
			}
			hasBegun = true
			return m.slot.Resume(ctx)
		},
		Handle: func(ctx context.Context, d transport.Delivery) error { return m.process(ctx, d, m.slot, m) },
	}.Drain(ctx, m.env)
	switch {
	case errors.Is(err, ledger.ErrBusy):
		return m.verdictFor(Busy())
	case err != nil:
		return m.verdictFor(err)
	case done:
		return verdict{outcome: Ignored}
	}
	return verdict{outcome: Waiting, delay: delay}
}

// SessionErr returns transport.ErrLeaseLost if the message is in a session that another
// worker may have taken over.
func (a *Attempt) SessionErr() error { return a.entry.Err() }
