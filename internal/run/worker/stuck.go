package worker

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

const (
	// slowAfter is when a handler with no time limit is logged.
	slowAfter = 5 * time.Minute
	// timeToReturn is how long a handler may take to notice its time limit unlogged.
	timeToReturn = time.Second
)

var errStillStuck = errors.New("the handler ignored its time limit in an earlier attempt, and has still not returned: make it return when its context ends")

// await returns the result of the user's code. It logs code that is slow to return,
// and gives up on code that has overrun its time limit by overrun.
func (a *Attempt) await(result <-chan error, limit, overrun time.Duration) error {
	patience, grace := slowAfter, min(timeToReturn, overrun/2)
	if limit > 0 {
		patience = limit + min(grace, math.MaxInt64-limit)
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-result:
		return err
	case <-timer.C:
	}
	log := a.Collector().Logger()
	goroutine, stack := a.stuck.findSpawned()
	if limit == 0 {
		log.Warn("a handler is still running and has no time limit; if it hangs, set one with WithTimeLimit", "after", slowAfter, "stack", stack)
		return <-result
	}
	log.Warn("a handler has passed its time limit and ignores its context", "limit", limit, "stack", stack)
	timer.Reset(overrun - grace)
	select {
	case err := <-result:
		return err
	case <-timer.C:
	}
	log.Error("a handler is given up on, and keeps its slot until it returns; what it sends is discarded", "limit", limit)
	forget, releaseSlot := a.stuck.add(a, goroutine), a.Slot.KeepForStuckHandler()
	go func() {
		err := <-result
		forget()
		releaseSlot()
		log.Info("a handler that was given up on has returned", "failed", err != nil)
	}()
	return fmt.Errorf("the handler ignored its context, and had not returned %s later: make it return when its context ends", overrun.Round(time.Millisecond))
}

// stuckHandlers are those that were given up on and still run. A message is not run
// again beside its own stuck handler, or its retries would take one slot after another.
type stuckHandlers struct {
	count              atomic.Int64
	attempts, routines sync.Map
}

func (a *Attempt) stuckKey() string {
	e := a.In.Envelope
	return envelope.Derive(e.Identity(), e.To.Instance, a.Route.Name)
}

func (s *stuckHandlers) has(a *Attempt) bool {
	if s.count.Load() == 0 {
		return false
	}
	_, isStuck := s.attempts.Load(a.stuckKey())
	return isStuck
}

func (s *stuckHandlers) add(a *Attempt, goroutine string) (forget func()) {
	key := a.stuckKey()
	s.attempts.Store(key, nil)
	s.routines.Store(goroutine, nil)
	s.count.Add(1)
	return func() {
		s.attempts.Delete(key)
		s.routines.Delete(goroutine)
		s.count.Add(-1)
	}
}

var goroutineName = regexp.MustCompile(`^goroutine \d+`)

// findSpawned returns the goroutine that the caller is waiting for. A dump names each
// goroutine's creator, so nothing needs to be recorded for handlers that return in time.
func (s *stuckHandlers) findSpawned() (goroutine, stack string) {
	const largestDump = 64 << 20
	creator := "worker.spawn in " + goroutineName.FindString(string(debug.Stack())) + "\n"
	var dump []byte
	for size := 1 << 20; len(dump) == cap(dump) && size <= largestDump; size *= 4 {
		dump = make([]byte, size)
		dump = dump[:runtime.Stack(dump, true)]
	}
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		if strings.Contains(stack, creator) {
			name := goroutineName.FindString(stack)
			if _, isEarlier := s.routines.Load(name); !isEarlier {
				return strings.Clone(name), strings.Clone(stack)
			}
		}
	}
	return "", ""
}
