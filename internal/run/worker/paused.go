package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/transport"
)

var errPaused = &Wait{Reason: "paused", Cause: errors.New("the service is paused"), Shortest: 5 * time.Second, Longest: time.Minute}

// putOff sends a hosted message back unhandled. A host cannot be told to stop reading
// its queue, so a paused service's messages go round, less and less often.
func (w *Worker) putOff(ctx context.Context, d transport.Delivery) error {
	m := &message{Worker: w, Delivery: d, logger: collect.LoggerIn(ctx, w.Sender.Logger)}
	if m.read() != nil && m.isUnreadable {
		return w.Process(ctx, d, nil) // it goes to the poison queue, and no handler runs
	}
	if err := bodies.Arrived(ctx, m.Backend, m.Service, m.env); err != nil {
		return err
	}
	m.env.Progress.Deaths += m.unexplained
	return m.requeue(ctx, max(m.delayFor(errPaused, &m.env.Progress.Waiting), time.Until(m.env.DueAt)))
}

// isPausedUnderHost ends a session's turn where no loop does.
func (m *message) isPausedUnderHost(ctx context.Context) bool {
	return isHosted(m.Delivery) && m.Pause.IsPaused(ctx)
}
