package bustest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/transport"
)

// host is a build of a service that was started.
type host struct {
	container *service.Container
	// build counts the starts of its service, from 1.
	build int
	// announcedAt is when it last told the other builds what it handles.
	announcedAt time.Time
	processes   []*process
	// keptHouseAt is when its housekeeping last began.
	keptHouseAt time.Time
	marks       marks
}

// process is one wired copy of a service. It handles one delivery at a time,
// since two would race for its ids outside the scheduler's control.
type process struct {
	host  *host
	ready *service.Ready
	// number counts the processes of its build, and rank those of the world.
	number, rank int
	current      *run
	isDead       bool
}

// run is one delivery, or one turn of housekeeping, in a process.
type run struct {
	*process
	w              *World
	lease          *lease
	cancel         context.CancelCauseFunc
	isHousekeeping bool
	// The worker is frozen, or its storage is out of reach, until these times.
	frozenUntil, cutOffUntil time.Time
	// job is the running route's, and these say what of it is in the trace.
	attempt                     *worker.Attempt
	isStateNoted, areSendsNoted bool
}

func (w *World) spawn(h *host) (*process, error) {
	w.mu.Lock()
	p := &process{host: h, number: len(h.processes) + 1, rank: len(w.processes) + 1}
	w.mu.Unlock()
	config := h.container.Config
	config.Backend = w.newBackend(p)
	config.Logger = cmp.Or(config.Logger, seam.Open(config.Backend).Logger)
	config.Observers = append(slices.Clip(config.Observers), observer{})
	// Keeps a lock's renewal from racing a handler that sleeps for a round time.
	config.LeaseTime += 3 * time.Nanosecond
	var err error
	if p.ready, err = h.container.Prepare(w.ctx, config); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	h.processes, w.processes = append(h.processes, p), append(w.processes, p)
	return p, nil
}

// hasRoom leaves out frozen workers, whose messages another would take over.
func (h *host) hasRoom(now time.Time) bool {
	busy := 0
	for _, p := range h.processes {
		if p.current != nil && !p.isDead && !p.current.frozenUntil.After(now) {
			busy++
		}
	}
	return busy < h.container.Config.Concurrency
}

// processFor returns an idle process of a service, or starts one. It returns nil if
// that has failed the scenario. The caller holds the mutex.
func (w *World) processFor(h *host) *process {
	for _, p := range h.processes {
		if p.current == nil && !p.isDead {
			return p
		}
	}
	w.mu.Unlock()
	p, err := w.spawn(h)
	w.mu.Lock()
	if err != nil {
		w.giveUp("%v", err)
	}
	return p
}

func (w *World) newRun(p *process) (*run, context.Context) {
	r := &run{process: p, w: w}
	ctx, cancel := context.WithCancelCause(context.WithValue(w.ctx, runKey{}, r))
	p.current, r.cancel = r, cancel
	return r, ctx
}

// begin has a process handle a message. The caller holds the mutex.
func (w *World) begin(p *process, m *message) {
	r, ctx := w.newRun(p)
	d := w.take(m, r, p.ready.Worker.LeaseTime)
	r.lease = m.holder
	w.working.Go(func() {
		defer r.finish()
		r.noteDelivery(d)
		_ = p.ready.Worker.Process(ctx, d, nil) // after an error the lease expires
	})
}

func (r *run) finish() {
	r.cancel(nil)
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	r.current = nil
	r.lease.letExpire()
	r.w.poke()
}

var (
	// errGone is no outage, so that nothing is repeated or waited for.
	errGone   = fmt.Errorf("the simulated process is gone: %w", transport.ErrLeaseLost)
	errOutage = errors.New("simulated storage failure")
)

// crash lets the goroutine unwind, with every call refused and nothing noted.
func (r *run) crash(when string, what operation) error {
	r.note("! crashes %s %s", when, what)
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	r.isDead = true
	r.lease.letExpire()
	r.cancel(errGone)
	return errGone
}

// operation is a kind of driver call, as the trace words it.
type operation string

const (
	reading       operation = "reading the store"
	writing       operation = "writing to the store"
	locking       operation = "locking"
	renewing      operation = "renewing"
	unlocking     operation = "unlocking"
	uploading     operation = "writing a blob"
	downloading   operation = "reading a blob"
	deleting      operation = "deleting a blob"
	sending       operation = "sending"
	acknowledging operation = "acknowledging"
	requeueing    operation = "requeueing"
)

// call is a driver call that waits for its turn.
type call struct {
	run  *run
	what operation
	// key orders the calls that a handler makes from several goroutines.
	key  string
	turn chan fault
}

// call makes a driver call when the scheduler says so, with the fault it chose.
func (r *run) call(what operation, key string, do func() error) error {
	if r == nil {
		return do()
	}
	c, err := r.park(what, key)
	switch {
	case errors.Is(err, errOutage):
		r.yield(string(what) + key) // goroutines that fail together draw their pauses in turn
		return err
	case err != nil:
		return err
	case c == nil:
		return do()
	}
	switch <-c.turn {
	case abandoned:
		return errGone
	case crashBefore:
		return r.crash("before", what)
	case crashAfter:
		_ = do()
		return r.crash("after", what)
	case failure:
		r.note("! %s fails", what)
		return errOutage
	case lostResponse:
		_ = do()
		r.note("! the response to %s is lost", what)
		return errOutage
	}
	return do()
}

// park returns no call for one that goes ahead, or fails, at once.
func (r *run) park(what operation, key string) (*call, error) {
	if what != renewing {
		r.noteState()
	}
	w, now := r.w, time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch isCutOff := r.cutOffUntil.After(now); {
	case r.isDead, what == renewing && (isCutOff || r.frozenUntil.After(now)):
		return nil, errGone
	case what == renewing || r.current != r:
		// A renewal holds a mutex, and to wait for a mutex stops the virtual clock.
		return nil, nil
	case isCutOff:
		return nil, errOutage
	}
	c := &call{run: r, what: what, key: key, turn: make(chan fault, 1)}
	i, _ := slices.BinarySearchFunc(w.parked, c, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.run.rank, b.run.rank), cmp.Compare(a.what, b.what), cmp.Compare(a.key, b.key))
	})
	w.parked = slices.Insert(w.parked, i, c)
	w.poke()
	return c, nil
}

// close ends every goroutine, as the bubble requires.
func (w *World) close() {
	w.mu.Lock()
	for _, p := range w.processes {
		p.isDead = true
	}
	for _, c := range w.parked {
		c.turn <- abandoned
	}
	w.mu.Unlock()
	w.stop()
	_ = w.client.Close() // nothing outlives the world
	<-w.played
	w.working.Wait()
	for _, p := range w.processes {
		_ = p.ready.Close(context.WithoutCancel(w.ctx))
	}
	// Clients that were left open shut their reply queues once those are idle.
	time.Sleep(2 * seam.Open(w.backend).TemporaryIdle)
}
