package sagas

import (
	"cmp"
	"context"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

// callUser runs the step or the hook that the rules ask for, if they ask for one.
func (b *batch) callUser(d *delivery) result {
	res := result{now: time.Now().UTC(), err: context.Cause(d.ctx), parts: b.partsFor(d)}
	switch how := b.rules.treat(b.state, &d.input); {
	case res.err != nil:
	case how == runStep:
		res.err = b.callStep(d, &res)
	case how == findChildren:
		res.err = b.findChildren(d.ctx, &res)
	case how == hookNotStarted || how == hookEnded:
		res.sends, res.err = d.callHook(how == hookEnded)
	}
	return res
}

func (b *batch) callStep(d *delivery, res *result) error {
	msg, err := b.stepMessage(d)
	if err != nil {
		return err
	}
	if b.state == nil || b.state.isFinal() {
		res.newRun = b.NewID()
	}
	run := b.rules.runFor(b.state, &d.input, *res)
	if res.newRun != "" && run.Parent != nil {
		if res.isCancelled, err = enlist(d.ctx, b.Backend, run.Parent, d.In.Envelope); err != nil || res.isCancelled {
			return err
		}
	}
	c := d.Collector()
	c.Saga = &collect.Saga{
		Address: envelope.Address{Saga: b.Name, Instance: b.ID, Run: run.Run}, Key: string(run.Key), Originator: run.Originator,
		HasTimeoutStep: func(messageType string) bool { return b.TimeoutTypes[messageType] != "" },
		HasJoinStep:    func(join string) bool { return b.Joins[join] }, Parent: run.Parent,
	}
	ctx, cancel := b.stepContext(d)
	defer cancel()
	var data []byte
	version, stored := run.Version, run.Data
	res.sends, res.succeeded, err = d.Call(ctx, c, msg, func(ctx context.Context, out *bus.Bus) (err error) {
		if data, err = b.Schema.Upgrade(&State{Version: version, Data: stored}); err == nil {
			data, err = d.step.Run(ctx, out, data, msg)
		}
		return err
	})
	if err == nil {
		res.data, res.effects = data, c.Saga.Effects
	}
	return err
}

// stepMessage returns what a step is given.
func (b *batch) stepMessage(d *delivery) (msg any, err error) {
	if d.step.Kind != Joined {
		return d.message()
	}
	j := b.state.Forks.joinFor(d.In.Envelope)
	var failed []Part
	if j.Failed > 0 {
		failed, _, err = b.Parts(d.ctx, b.state.Run, *j, PartQuery{OnlyFailed: true, Limit: maxFailed})
	}
	return d.step.Joined(*j, failed), cmp.Or(err, d.NoteUserCode(d.ctx))
}

// stepContext ends when the message's lease or the instance's lock is lost.
func (b *batch) stepContext(d *delivery) (context.Context, context.CancelFunc) {
	if b.hold == nil {
		return d.ctx, func() {}
	}
	held := b.hold.Context()
	ctx, cancel := context.WithCancelCause(d.ctx)
	stop := context.AfterFunc(held, func() { cancel(context.Cause(held)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (d *delivery) callHook(hasEnded bool) ([]collect.Send, error) {
	msg, err := d.message()
	if err != nil {
		return nil, err
	}
	sends, _, err := d.Call(d.ctx, d.Collector(), msg, func(ctx context.Context, b *bus.Bus) error {
		return d.step.Missing(ctx, b, msg, hasEnded)
	})
	return sends, err
}
