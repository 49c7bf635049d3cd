package saga

import (
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seam"
)

// Instance is what a step works on: the saga's data, and a Bus whose sends are
// stored together with it. All that a step does through it takes effect only if
// the step returns nil. Package bustest makes one for unit tests.
type Instance[D any] struct {
	*bus.Bus
	// Data is the zero value in a run's first step.
	Data D
}

// Key returns the instance's key.
func (s *Instance[D]) Key() string { return seam.Open(s.Bus).Saga.Key }

// RunID returns the id of this run. It is the same in all of the run's steps, and no
// other run of any key has it.
func (s *Instance[D]) RunID() string { return seam.Open(s.Bus).Saga.Address.Run }

// Complete ends the run. Its timeouts and undo messages are dropped, and its
// data stays readable for the retention period.
func (s *Instance[D]) Complete() {
	_ = s.change(func(e *collect.Effects) { e.Completed = true })
}

// ReplyToOriginator answers the sender of the message that started the run. It
// fails as [bus.Bus.Reply] does.
func (s *Instance[D]) ReplyToOriginator(msg any, opts ...bus.Option) error {
	c := seam.Open(s.Bus)
	return c.Reply(c.Saga.Originator, msg, collect.Apply(opts))
}

// TimeoutOption says which of an instance's timeouts of one type is meant.
type TimeoutOption func(*timeoutOptions)

type timeoutOptions struct{ name string }

// TimeoutName tells several timeouts of one type apart. The default is no name.
func TimeoutName(name string) TimeoutOption { return func(o *timeoutOptions) { o.name = name } }

func timeoutName(opts []TimeoutOption) string {
	var o timeoutOptions
	for _, opt := range opts {
		opt(&o)
	}
	return o.name
}

// SetTimeout has msg reach this run's [OnTimeout] step after a time. Setting the
// same type and name in a later step moves the timeout. It fails if they are set
// twice in one step, or if the saga has no such step. A run may have 1,000 pending.
func (s *Instance[D]) SetTimeout(msg any, after time.Duration, opts ...TimeoutOption) error {
	return s.SetTimeoutAt(msg, time.Now().Add(after), opts...)
}

// SetTimeoutAt is [Instance.SetTimeout] for a point in time.
func (s *Instance[D]) SetTimeoutAt(msg any, at time.Time, opts ...TimeoutOption) error {
	return seam.Open(s.Bus).SetTimeout(msg, at, timeoutName(opts))
}

// CancelTimeout withdraws the timeout of msg's type, if it is pending.
func (s *Instance[D]) CancelTimeout(msg any, opts ...TimeoutOption) {
	seam.Open(s.Bus).CancelTimeout(msg, timeoutName(opts))
}

// Compensate registers a message that undoes work which the saga has asked for.
// It is sent only by [Instance.Abort]. It may overtake that work, unless both go to
// one service in one session, such as bus.InSession(s.RunID()). A delay from
// [bus.After] counts from when the undo is sent.
//
// It fails as [bus.Bus.Send] does, and for [bus.WithTTL], [bus.WithReplyTo] and other
// formats, since the saga must hear that the undo was handled. A run may have 1,000.
func (s *Instance[D]) Compensate(undo any, service string, opts ...bus.Option) error {
	return seam.Open(s.Bus).Compensate(undo, service, collect.Apply(opts))
}

// Abort sends the undo messages, newest first and each only after the one before
// was handled, and then ends the run as [Aborted]. From this step on, no other
// step runs. While an undo is in the poison queue the run stays [Compensating];
// retrying it carries on. Abort wins over Complete.
//
// It first aborts the run's children (see [Instance.Fork]), and sends the undo
// messages once those have ended.
func (s *Instance[D]) Abort(reason string) {
	_ = s.change(func(e *collect.Effects) { e.Aborted, e.Reason = true, reason })
}

// AddAlias gives the run another key, for [OnAlias] steps. It fails for an empty
// one. A run may have 200 aliases and groups together.
func (s *Instance[D]) AddAlias(alias string) error {
	if alias == "" {
		return bus.Permanent(errors.New("a saga's alias is empty: pass one that is not"))
	}
	return s.change(func(e *collect.Effects) { e.Aliases = append(e.Aliases, alias) })
}

// JoinGroup makes the run a member of a group until it ends, for [OnGroup] steps.
// It fails for an empty name.
func (s *Instance[D]) JoinGroup(group string) error {
	if group == "" {
		return bus.Permanent(errors.New("a saga's group is empty: pass one that is not"))
	}
	return s.change(func(e *collect.Effects) { e.Groups = append(e.Groups, group) })
}

func (s *Instance[D]) change(f func(*collect.Effects)) error {
	c := seam.Open(s.Bus)
	return c.Change(func() error {
		f(&c.Saga.Effects)
		return nil
	})
}
