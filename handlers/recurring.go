package handlers

import (
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
)

// Recurring sends message(due) to this service once for each time in spec, however many
// processes run it. A handler or a saga of the service must take M. It needs a store.
//
// The spec is five cron fields, "@daily" and its kin, or "@every 90s", after an optional
// "CRON_TZ=Europe/Berlin ". The default zone is UTC, and due is in the spec's zone. A time
// that a clock change skips is due when the clocks jump, and one that it repeats is due once.
//
// The name identifies the schedule from one build to the next: up to 100 letters, digits,
// dots, hyphens and underscores. A new or changed schedule sends nothing for the past. After
// downtime or a pause, only the latest missed time is sent, unless you pass [CatchUp].
//
// Several processes may call message for one time, and one result is sent. So it should
// only build the message, and leave the work to the handler.
func Recurring[M any](c *HandlersContainer, name, spec string, message func(due time.Time) M, opts ...RecurringOption) {
	r := service.Recurring{Name: name, Spec: spec, Type: reflect.TypeFor[M](), Message: func(due time.Time) any { return message(due) }}
	for _, opt := range opts {
		opt((*recurringOptions)(&r))
	}
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if message == nil {
			w.Fail(fmt.Errorf("the schedule %.80q has no function for its message: pass one", name))
			return
		}
		w.AddSchedule(r)
	})
	seam.Open(c).HasSchedules = true
}

// RecurringOption configures one schedule.
type RecurringOption func(*recurringOptions)

type recurringOptions service.Recurring

// CatchUp sends a message for every time that was missed during downtime or a pause, oldest
// first. They may be handled in any order. The default is to send the latest alone.
func CatchUp() RecurringOption { return func(r *recurringOptions) { r.CatchUp = true } }
