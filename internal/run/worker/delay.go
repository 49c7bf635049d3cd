package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/transport"
)

// RetryDelay returns the pause after a failed attempt, counted from 1.
func (w *Worker) RetryDelay(route *Route, cause error, attempt int) (delay time.Duration) {
	if retry, isRetry := errors.AsType[*collect.RetryError](cause); isRetry {
		return retry.After
	}
	if route.Backoff != nil {
		err := <-spawn(func() error {
			delay = route.Backoff(attempt)
			return nil
		})
		if err == nil {
			return delay
		}
		w.Sender.Logger.Error("a backoff function failed, so the default delay is used", "handler", route.Name, "attempt", attempt, "error", err)
	}
	return w.Backend.Backoff(time.Second, 5*time.Minute).Pause(attempt)
}

// delayFor returns how long to wait after an error that spends no attempt, and
// adds that to the time that the message has waited.
func (m *message) delayFor(err error, waiting *envelope.Waiting) time.Duration {
	if errors.Is(err, receive.ErrStopping) || errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrLeaseLost) {
		return 0
	}
	if snooze := snoozeIn(err); snooze != nil {
		return min(max(snooze.After, 0), longestSnooze)
	}
	wait, isWait := errors.AsType[*Wait](err)
	if missing, lacksKey := errors.AsType[*seal.MissingKeyError](err); lacksKey {
		wait = m.waitForKey(missing, err, *waiting)
	} else if !isWait {
		wait = &Wait{Reason: "outage", Shortest: 500 * time.Millisecond, Longest: 30 * time.Second}
		m.log().Warn("a message could not be finished and will come again", "error", err)
	}
	// The envelope holds the sum of the delays and no count. Waiting as long again
	// doubles them. The jitter only adds, so that a wait with a limit is never cut short.
	total := waiting.For(wait.Reason)
	delay := min(max(total, wait.Shortest), wait.Longest)
	*waiting = envelope.Waiting{Reason: wait.Reason, Total: total + delay}
	return delay + m.Backend.Jitter(delay)/8
}
