package worker

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// finishCommitted keeps a message out of the line if an earlier delivery has committed its
// work. Its sends would wait there too. It returns ErrNotRun if the code still has to run.
func (m *message) finishCommitted(ctx context.Context, route *Route, body *openBody, h envelope.Handler) error {
	p := m.env.Progress
	hasBegun := !h.Due.IsZero() || p.Deaths > 0 || p.Suspect || p.Retried
	isOld := time.Since(m.dueSince(h)) > m.Backend.Retention/2
	if !hasBegun && !isOld || *m.calledMark() != (envelope.Called{}) {
		return ErrNotRun
	}
	if err := m.reopen(ctx, body); err != nil {
		return err
	}
	m.mode = Recover
	defer func() { m.mode = Run }()
	return m.runRoute(ctx, route, body.in, h, false)
}
