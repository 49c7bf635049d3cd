package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// verdict is what is to become of a message.
type verdict struct {
	outcome Outcome
	delay   time.Duration
	failure envelope.Failure
}

// verdictFor poisons the message for a refusal, and has it wait for any other
// error.
func (m *message) verdictFor(err error) verdict {
	if storage.IsRefusal(err) {
		return verdict{outcome: Poisoned, failure: envelope.Failure{Error: envelope.ErrorText(err)}}
	}
	return verdict{outcome: Waiting, delay: m.delayFor(err, &m.env.Progress.Waiting)}
}

// duplicate is the verdict on a message of which another copy counts.
func (m *message) duplicate(ctx context.Context) verdict {
	m.Counters.Duplicates.Add(1)
	m.tellObservers(ctx, Duplicate, envelope.Failure{})
	return verdict{outcome: Duplicate}
}

// settle acknowledges last, so that a crash at any point before repeats the
// rest and loses nothing.
func (m *message) settle(ctx context.Context, v verdict) error {
	if v.outcome == Waiting && m.held != nil {
		return m.joinLine(ctx)
	}
	if v.outcome == Waiting {
		return m.requeue(ctx, v.delay)
	}
	if err := m.finish(ctx, v, m.Listeners); err != nil {
		if storage.IsRefusal(err) {
			m.log().Error("a message stays in its queue because it cannot be moved", "error", err)
		}
		if m.Bare { // it cannot remember a growing pause, and its consumer waits for the error
			return errors.Join(err, m.requeue(ctx, 30*time.Second))
		}
		return m.requeue(ctx, m.delayFor(err, &m.env.Progress.Waiting))
	}
	m.removeRecord(ctx)
	return m.Lease.Ack(ctx)
}

// needsOnlyAck reports whether nothing but the acknowledgement is left once the message
// is handled and its join, if it has one, is told.
func (m *message) needsOnlyAck() bool {
	return m.trial == nil && !m.env.InBlob() && m.env.Receipt != envelope.ReceiptAlways && len(m.Listeners) == 0 && !m.mayHaveRecord()
}

// finish does all that must happen before a message leaves its queue for good.
func (m *message) finish(ctx context.Context, v verdict, listeners []Listener) error {
	if len(listeners) > 0 {
		v := v // so that only a message with listeners puts it on the heap
		ending := Ending{Envelope: m.env, Outcome: v.outcome, Failure: v.failure}
		return listeners[0](ctx, ending, func() error { return m.finish(ctx, v, listeners[1:]) })
	}
	if err := m.reportPart(ctx, v); err != nil {
		return err
	}
	switch v.outcome {
	case Forwarded:
		return nil
	case Poisoned:
		return m.poison(ctx, v.failure)
	case Expired:
		if err := m.sendReceipt(ctx, m.whyDropped()); err != nil {
			return err
		}
		m.Counters.Expired.Add(1)
		m.tellObservers(ctx, Expired, envelope.Failure{})
		if !errors.Is(m.notRun, errPurged) {
			m.log().Info("an expired message was dropped")
		}
	case Handled:
		if m.env.Receipt == envelope.ReceiptAlways && !m.env.Progress.HandedOn {
			if err := m.sendReceipt(ctx, ""); err != nil {
				return err
			}
		}
		m.Counters.Handled.Add(1)
	}
	return bodies.Consume(ctx, m.Backend, m.Service, m.env)
}

// sendReceipt tells the sender the outcome, if it asked. No error text means
// success.
func (m *message) sendReceipt(ctx context.Context, errorText string) error {
	in := m.env
	if in.Receipt == "" || in.ReplyTo == "" || m.readsPoison() {
		return nil
	}
	sender := *m.Sender
	sender.Hooks = nil
	body, _ := envelope.Encode(envelope.Receipt{Error: errorText, Service: m.Service}) // strings cannot fail
	// The run is part of the receipt's id, since two runs may give their undos the same id.
	c := &collect.Collector{Sender: &sender, In: &collect.Incoming{Envelope: in}, Handler: m.receiptName(body, errorText) + in.ReplySaga.Run}
	err := c.Reply(collect.AskerOf(in), collect.Raw{Type: envelope.TypeReceipt, Body: body}, collect.Options{})
	return m.sendOwn(ctx, c, err, "a receipt could not be sent")
}

// sendOwn sends what the bus itself has to say of a message. It only logs a refusal or
// an error in building that, or the message could never leave its queue.
func (m *message) sendOwn(ctx context.Context, c *collect.Collector, buildErr error, logText string) error {
	err := buildErr
	if err == nil {
		if err = dispatch.All(ctx, m.Backend, c.Finish()); !storage.IsRefusal(err) {
			return err
		}
	}
	m.log().Error(logText, "error", err)
	return nil
}

// requeue writes the progress into the message and gives it back.
func (m *message) requeue(ctx context.Context, delay time.Duration) error {
	if errors.Is(context.Cause(ctx), transport.ErrLeaseLost) {
		return transport.ErrLeaseLost
	}
	m.recordRequeue(ctx, delay)
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	m.env.Progress.Seen = m.Count
	if m.isUnreadable {
		return m.Lease.Requeue(ctx, nil, m.Backend.CapDelay(delay))
	}
	ledger.NoteKeyUse(ctx, m.Backend, ledger.InQueue, m.Queue)
	packed, err := bodies.Repack(ctx, m.Backend, ledger.Holder{Service: m.Service, Due: time.Now().Add(delay)}, m.env)
	if storage.IsRefusal(err) {
		// With no room to count its attempts, the message would circle for ever.
		if err = m.finish(ctx, m.verdictFor(err), m.Listeners); err == nil {
			return m.Lease.Ack(ctx)
		}
	}
	return errors.Join(err, packed.Settle(ctx, m.Lease.Requeue(ctx, packed.Wire, m.Backend.CapDelay(delay))))
}

func (m *message) poison(ctx context.Context, f envelope.Failure) error {
	if m.Bare {
		return m.poisonBare(ctx, f)
	}
	if err := m.sendReceipt(ctx, f.Error); err != nil {
		return err
	}
	ledger.NoteKeyUse(ctx, m.Backend, ledger.InQueue, m.PoisonQueue)
	e := *m.env
	f.Service, f.Time, f.HandedOn = m.Service, time.Now().UTC(), e.Progress.HandedOn
	for _, name := range slices.Sorted(maps.Keys(e.Progress.Handlers)) {
		if e.Progress.Handlers[name].Done {
			f.Done = append(f.Done, name)
		}
	}
	// The first failure is the one that a retry needs.
	if e.Progress = (envelope.Progress{}); e.Failure == nil {
		e.Failure = &f
	}
	packed, err := bodies.Repack(ctx, m.Backend, ledger.Holder{Service: m.Service}, &e)
	if storage.IsRefusal(err) {
		wrapped := m.unreadable()
		wrapped.Failure = e.Failure
		packed, err = bodies.Repack(ctx, m.Backend, ledger.Holder{Service: m.Service}, wrapped)
	}
	if storage.IsRefusal(err) {
		packed, err = bodies.Packed{Wire: m.Body}, nil // only the log can hold the reason
	}
	if err == nil {
		m.recordPoison(ctx, packed.Wire)
		err = packed.Settle(ctx, m.Backend.EnqueueOne(ctx, transport.Message{Queue: m.Backend.Queue(m.PoisonQueue), Body: packed.Wire}))
	}
	if err != nil {
		return err
	}
	m.notePoisoned(ctx, f)
	return nil
}

func (m *message) notePoisoned(ctx context.Context, f envelope.Failure) {
	m.Counters.Poisoned.Add(1)
	m.tellObservers(ctx, Poisoned, f)
	m.log().Error("a message went to the poison queue", "queue", m.Backend.Queue(m.PoisonQueue), "handler", f.Handler, "attempts", f.Attempts, "error", f.Error)
}
