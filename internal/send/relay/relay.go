package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/collect"
)

const (
	// shortestPause is the wait for a commit just after a send.
	shortestPause = 2 * time.Millisecond
	// longestRest is the most that a busy relay waits for rows to gather.
	longestRest = 20 * time.Millisecond
	// warnEvery spaces the warnings of one outage.
	warnEvery = 30 * time.Second
)

// Settings are a relay's times.
type Settings struct {
	// Poll is the longest pause between two looks at the table.
	Poll, Lease time.Duration
	// CloseWait is how long Close tries to send this process's rows.
	CloseWait time.Duration
}

// Relay sends the rows of a table.
type Relay struct {
	*Table
	Settings
	position
	warnedAt time.Time

	isSimulated bool
	onSent      func([]collect.Send)

	// stop lets the batch in progress finish, and abort does not.
	stop, abort context.CancelFunc
	mustStop    atomic.Bool
	running     sync.WaitGroup
}

// Start relays in the background, or when the back end's simulator says so.
func Start(t *Table, s Settings) *Relay {
	r := &Relay{Table: t, Settings: s, isSimulated: t.Backend.Simulator != nil}
	working, abort := context.WithCancel(context.Background())
	waiting, stop := context.WithCancel(working)
	r.stop, r.abort = stop, abort
	if r.isSimulated {
		t.Backend.Simulator.AddRelay(r.simulate)
		return r
	}
	r.running.Go(func() { r.run(working, waiting) })
	r.running.Go(func() { r.watch(waiting) })
	return r
}

func (r *Relay) run(working, waiting context.Context) {
	for failures := 0; waiting.Err() == nil; {
		began := time.Now()
		hadWork, err := r.pass(working)
		rest := shortestPause
		switch failures++; {
		case errors.Is(err, errLeased):
			rest, failures = longestRest, 0
		case r.resume > 0:
			rest = 5 * longestRest
		case err != nil && !hadWork:
			rest = r.Backend.Backoff(longestRest, max(r.Poll, longestRest)).Pause(failures)
		case hadWork:
			rest, failures = min(max(time.Since(began), shortestPause), longestRest), 0
		default:
			failures = 0
		}
		if err != nil && !errors.Is(err, errLeased) && working.Err() == nil && time.Since(r.warnedAt) > warnEvery {
			r.warnedAt = time.Now()
			r.Backend.Logger.Warn("messages in the outbox could not be sent, and will be tried again", "error", err)
		}
		if backoff.Sleep(waiting, rest) && r.resume == 0 {
			r.await(waiting)
		}
	}
}

// await returns when it is time to look again. Nothing tells of a commit, so after a send
// the relay looks often, and then less and less, until it has seen the row leave.
func (r *Relay) await(ctx context.Context) {
	pause := time.Until(r.nextSweep)
	if r.awaited.Load() > 0 {
		sinceSend := time.Since(time.Unix(0, r.lastAdded.Load()))
		if pause = min(pause, sinceSend/8); sinceSend/8 > r.Poll {
			r.awaited.Store(0) // rolled back, or sent by another process
		}
	}
	select {
	case <-r.added:
		backoff.Sleep(ctx, shortestPause/2)
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

// simulate is one sweep. It returns what was sent.
func (r *Relay) simulate(ctx context.Context) (sent []collect.Send) {
	if r.mustStop.Load() {
		return nil
	}
	r.nextSweep, r.onSent = time.Time{}, func(more []collect.Send) { sent = append(sent, more...) }
	_, _ = r.pass(ctx) // the rows stay for the next sweep
	return sent
}

// Close stops the relay, and then sends the committed rows of this process. It returns
// nil only if all of them have left.
func (r *Relay) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), r.CloseWait)
	defer cancel()
	defer r.abort()
	defer context.AfterFunc(ctx, r.abort)()
	r.mustStop.Store(true)
	r.stop()
	r.running.Wait()
	if r.lastAdded.Load() == 0 {
		return nil
	}
	// The simulator may be in the middle of a sweep, so this has its own position.
	last := &Relay{Table: r.Table, Settings: r.Settings, isSimulated: r.isSimulated}
	last.mustStop.Store(true)
	return last.drain(ctx)
}

// drain goes one batch at a time, so that it stops once this process's rows have left.
func (r *Relay) drain(ctx context.Context) error {
	var cause error
	for {
		var due []int64
		err := r.DB.Query(ctx, "SELECT due_at FROM {outbox} WHERE bus = ? AND writer = ? ORDER BY due_at LIMIT 1", []any{r.Bus, r.writer}, userdb.Collect(&due))
		hadWork := false
		switch {
		case userdb.IsClosed(err):
			return fmt.Errorf("messages may be left in the outbox: close it before its database: %w", err)
		case err != nil:
		case len(due) == 0:
			return nil
		case due[0] == never:
			return ErrRefused
		default:
			r.nextSweep = time.Time{}
			hadWork, err = r.pass(ctx)
		}
		if err != nil && ctx.Err() == nil {
			cause = err
		}
		if (err != nil || !hadWork) && !backoff.Sleep(ctx, longestRest) {
			return fmt.Errorf("messages are still in the outbox after %s, and the next relay to run will send them: %w", r.CloseWait, cmp.Or(cause, ctx.Err()))
		}
	}
}

// ErrRefused reports rows of this process that will not leave by themselves.
var ErrRefused = errors.New("the back end refused a message, which stays in the table sagabus_outbox with the reason")
