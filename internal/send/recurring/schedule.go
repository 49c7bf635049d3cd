// Package recurring sends a message, called a tick, for each due time of a schedule.
//
// There is no leader. Every process that has the schedule wakes at the due time and
// tries a conditional write of the schedule's row, and the one that succeeds sends the
// tick. Nothing waits in a queue, so a purge cannot end a schedule.
package recurring

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// lookEvery bounds a sleep, so that a process learns of other builds and of a clock
	// that was set.
	lookEvery = time.Minute
	// watchEvery takes its place during a pause or a deploy.
	watchEvery = 2 * time.Second
	// finishWithin is how long a stop waits for a tick that is on its way.
	finishWithin = 10 * time.Second
)

// Declaration is a schedule as a program registers it.
type Declaration struct {
	Name    string
	Spec    Spec
	CatchUp bool
	// Message is the user's function. It must return when the context ends.
	Message func(ctx context.Context, due time.Time) (any, error)
}

func (d Declaration) definition() definition {
	return definition{Spec: d.Spec.String(), CatchUp: d.CatchUp}
}

// Schedule is a declaration at work in one process.
type Schedule struct {
	Declaration
	Service string
	// Backend must not repeat a call, since a repeated send could make two ticks.
	Backend *storage.Backend
	Sender  *collect.Sender
	// OnSend, if set, sees each tick that leaves apart from its row.
	OnSend func(collect.Send)

	// visiting guards the rest.
	visiting sync.Mutex
	// nextLook is when a host's messages next pay for a visit.
	nextLook time.Time
	pausedAt time.Time
	failures int
	// foreign is the latest spec of another build.
	foreign Spec
}

// Outlook says when a schedule needs its next visit.
type Outlook struct {
	Next time.Time
	// IsWaiting means that the service is paused, or that another build's definition is in force.
	IsWaiting bool
}

func (o Outlook) nextLook() time.Time {
	longest := lookEvery
	if o.IsWaiting {
		longest = watchEvery
	}
	return time.Now().Add(min(time.Until(o.Next), longest))
}

// Run sends ticks until the context ends.
func (s *Schedule) Run(ctx context.Context) {
	for backoff.Sleep(ctx, time.Until(s.Visit(ctx).nextLook())) {
	}
}

// Visit sends the ticks that are due. It logs a failure, and the outlook says when to try again.
func (s *Schedule) Visit(ctx context.Context) Outlook {
	s.visiting.Lock()
	defer s.visiting.Unlock()
	return s.visitAndLog(ctx)
}

// VisitIfDue is Visit for a caller that comes often and must not wait for another.
func (s *Schedule) VisitIfDue(ctx context.Context) {
	if s.visiting.TryLock() {
		defer s.visiting.Unlock()
		if !time.Now().Before(s.nextLook) {
			s.visitAndLog(ctx)
		}
	}
}

func (s *Schedule) visitAndLog(ctx context.Context) Outlook {
	// A tick begins its own trace, also if a message pays for the visit.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	o, err := s.visit(ctx)
	if err == nil {
		s.failures = 0
	} else {
		s.failures++
		o = Outlook{Next: time.Now().Add(s.Backend.Backoff(250*time.Millisecond, lookEvery).Pause(s.failures))}
		if ctx.Err() == nil {
			s.Backend.Logger.Error("a schedule is held up and will be tried again", "schedule", s.Name, "error", err)
		}
	}
	s.nextLook = o.nextLook()
	return o
}

func (s *Schedule) visit(ctx context.Context) (Outlook, error) {
	for ctx.Err() == nil {
		r, err := load(ctx, s.Backend, s.Service, s.Name)
		if err == nil {
			err = s.assert(ctx, r)
		}
		var o Outlook
		if err == nil {
			o, err = s.sendNext(ctx, r)
		}
		if err != nil && !storage.IsConflict(err) || !o.Next.IsZero() {
			return o, err
		}
	}
	return Outlook{}, ctx.Err()
}

// Assert is the part of a visit that sends nothing. It lets a start show its changes at once.
func (s *Schedule) Assert(ctx context.Context) {
	if r, err := load(ctx, s.Backend, s.Service, s.Name); err == nil {
		_ = s.assert(ctx, r) // every visit does this again, and logs a failure
	}
}

// assert puts this build's definition in force, unless a newer build has replaced it and
// still runs. So an old process that restarts during a deploy changes nothing, and after a
// rollback the old definition comes back.
func (s *Schedule) assert(ctx context.Context, r *row) error {
	own, now := s.definition(), time.Now().UTC()
	switch {
	case !r.record.Exists():
		r.begin(own, now)
		return r.save(ctx)
	case r.definition == own:
		return nil
	case slices.Contains(r.Replaced, own):
		live, err := catalog.LiveReaders(ctx, s.Backend, s.Service)
		if err != nil || slices.Contains(live.Definitions(s.Name), r.String()) {
			return err
		}
	}
	former := r.definition
	r.replace(own, now)
	err := r.save(ctx)
	if err == nil {
		s.Backend.Logger.Info("a schedule has changed", "schedule", s.Name, "from", former.String(), "to", own.String())
	}
	return err
}

// sendNext sends one tick and returns no outlook, or else says when there may be one.
func (s *Schedule) sendNext(ctx context.Context, r *row) (Outlook, error) {
	times, err := r.timetable(s.parse)
	if err != nil {
		return Outlook{}, fmt.Errorf("this build cannot read the spec that another has stored: %w", err)
	}
	now, isOverruled := time.Now().UTC(), r.definition != s.definition()
	due := r.pick(times, now, s.pausedAt)
	switch {
	case r.Sending != nil && now.Before(r.Sending.Until):
		return Outlook{Next: r.Sending.Until, IsWaiting: isOverruled}, nil
	case r.Sending != nil:
		due = r.Last.In(times.zone)
	case due.After(now):
		return Outlook{Next: due, IsWaiting: isOverruled}, nil
	}
	// A pause is downtime. Otherwise a weekend's ticks would all run when it ends.
	if pause, err := catalog.LoadPause(ctx, s.Backend, s.Service); err != nil || pause != nil {
		if pause != nil {
			s.pausedAt = now
		}
		return Outlook{Next: now.Add(time.Hour), IsWaiting: true}, err
	}
	tick, err := s.build(ctx, due)
	if err == nil {
		err = s.send(ctx, r, tick, due)
	}
	return Outlook{}, err
}

func (s *Schedule) parse(text string) (Spec, error) {
	if text == s.Spec.String() {
		return s.Spec, nil
	}
	if text != s.foreign.String() {
		spec, err := ParseSpec(text)
		if err != nil {
			return Spec{}, err
		}
		s.foreign = spec
	}
	return s.foreign, nil
}

// build has no incoming message, so the tick begins a conversation.
func (s *Schedule) build(ctx context.Context, due time.Time) (collect.Send, error) {
	msg, err := s.Message(ctx, due)
	if err != nil {
		return collect.Send{}, err
	}
	return s.Sender.Build(ctx, collect.ToService, s.Service, msg, collect.Options{ID: new(tickID(s.Service, s.Name, due))})
}

func (s *Schedule) send(ctx context.Context, r *row, tick collect.Send, due time.Time) (err error) {
	var joint dispatch.Joint
	if r.Sending == nil && joint.Add(ctx, s.Backend, []collect.Send{tick}) {
		r.noteSent(due)
		err = r.saveWith(ctx, joint.Messages)
		joint.End(err)
		return err
	}
	// A stop waits for all this, or it could leave a claim behind with nobody to send its tick.
	ctx, cancel := finishing(ctx)
	defer cancel()
	r.claim(tick.Envelope.ID, due, time.Now().UTC())
	if err := r.save(ctx); err != nil {
		return err
	}
	tick.Envelope.Tick = s.Name + "/" + strconv.Itoa(r.Sending.Copy)
	if s.OnSend != nil {
		s.OnSend(tick)
	}
	if err := dispatch.All(ctx, s.Backend, []collect.Send{tick}); err != nil {
		return err
	}
	r.Sending = nil
	return r.save(ctx) // the usual conflict is with the tick's own arrival
}

// finishing returns a context that ends a little after the given one.
func finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		backoff.Sleep(lasting, finishWithin)
		cancel()
	})
	return lasting, func() {
		stop()
		cancel()
	}
}
