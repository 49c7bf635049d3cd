package workqueue

import (
	"context"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/run/service"
)

// Check is [handlers.HandlersContainer.Check] for a queue. It holds In against the
// pending and poisoned jobs, and Out against the results that are kept.
func (q *Queue[In, Out]) Check(ctx context.Context) (handlers.Report, error) {
	c := q.container(nil, nil)
	c.Config.Backend = q.Backend
	c.Register(service.Declare, func(w *service.Wiring) {
		w.Fail(q.mistakes())
		w.Jobs = &service.JobTypes{
			Input: func(e *envelope.Envelope, body []byte) error {
				if err := checkType[In](e, jobs.MessageType); err != nil {
					return err
				}
				_, err := decode[In](e.ContentType, body)
				return err
			},
			Result: func(body []byte) error {
				_, err := decode[Out]("", body)
				return err
			},
		}
	})
	return seam.Wrap[handlers.HandlersContainer](c).Check(ctx)
}
