// Package repair retries, edits and deletes the poison messages that an inspector has
// listed. It is written once for the admin package, the command and the dashboard.
package repair

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Outcome counts what became of the messages of a retry or a deletion.
type Outcome struct {
	Done int `json:"done"`
	// Left counts those that failed, were not reached, or that someone else took.
	Left int `json:"left"`
	// Stale counts those of Done that were older than the retention period.
	Stale int `json:"olderThanRetention"`
	// Ended counts those that a retry left out, because their sagas have ended.
	Ended int `json:"ofEndedSagas"`
}

// Options may be left zero.
type Options struct {
	Progress inspect.Progress
	// IncludeEnded also retries the messages of sagas that have ended. Nothing would
	// undo what such a message does.
	IncludeEnded bool
}

type repairer struct {
	*inspect.Inspector
	Options
	backend *storage.Backend
}

// Retry sends listed poison messages back to their services. It sends each
// before it removes it, so a kill can repeat a message and cannot lose one; an
// end of ctx does neither. One that fails again is not retried again. A large body
// is copied, since after a kill someone may delete what is left in the poison queue.
func Retry(ctx context.Context, in *inspect.Inspector, listed []inspect.Message, o Options) (Outcome, error) {
	r := repairer{in, o, in.Backend()}
	return r.settle(ctx, listed, !o.IncludeEnded, func(ctx context.Context, m inspect.Message, d transport.Delivery) error {
		// Encrypted bytes go back in their wrapping, which their service takes off.
		isSealed := m.Envelope().IsSealed() || r.backend.Keys.IsSealing()
		if !m.IsUnreadable() || isSealed && m.Source != "" && m.Source == m.Service {
			return r.resend(ctx, m, d, failed(m, m.Envelope()), bodies.Copy)
		}
		_, original, err := bodies.Open(ctx, r.backend, m.Envelope())
		if err != nil {
			return storage.Refuse(err)
		}
		return r.move(ctx, m, d, bodies.Packed{Wire: original})
	})
}

// failed returns the envelope with a failure note, which is what makes a worker
// start its attempts afresh.
func failed(m inspect.Message, e *envelope.Envelope) *envelope.Envelope {
	noted, failure := *e, *m.Failure
	failure.Service = cmp.Or(failure.Service, m.Service)
	noted.Failure, noted.Progress = &failure, envelope.Progress{}
	return &noted
}

// Edit is Retry for one message, with another JSON body. For an unreadable
// message, the body is the whole envelope that it should have been.
func Edit(ctx context.Context, in *inspect.Inspector, listed inspect.Message, body []byte, o Options) (Outcome, error) {
	r := repairer{in, o, in.Backend()}
	whole, err := r.edited(ctx, listed, body)
	if err != nil {
		return Outcome{Left: 1}, err
	}
	return r.settle(ctx, []inspect.Message{listed}, !o.IncludeEnded, func(ctx context.Context, m inspect.Message, d transport.Delivery) error {
		if whole.InBlob() {
			return r.resend(ctx, m, d, whole, bodies.Copy)
		}
		return r.resend(ctx, m, d, whole, bodies.Pack)
	})
}

// CheckBody returns why Edit would refuse a body, if it would.
func CheckBody(in *inspect.Inspector, m inspect.Message, body []byte) error {
	if limit := in.Backend().MaxBody; len(body) > limit {
		return inspect.Invalid("the new body is %d bytes and the limit is %d", len(body), limit)
	}
	if syntax, isBad := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(json.RawMessage))); isBad {
		line := 1 + bytes.Count(bytes.TrimRight(body[:syntax.Offset], "\r\n"), []byte("\n"))
		return inspect.Invalid("the new body is not JSON: line %d: %w", line, syntax)
	}
	if !utf8.Valid(body) {
		return inspect.Invalid("the new body is not UTF-8: save it as such")
	}
	if m.IsUnreadable() {
		if _, err := envelope.Parse(body); err != nil {
			return inspect.Invalid("this message had no envelope, so its new body must be a whole one: %w", err)
		}
	}
	return nil
}

func (r repairer) edited(ctx context.Context, m inspect.Message, body []byte) (*envelope.Envelope, error) {
	if err := CheckBody(r.Inspector, m, body); err != nil {
		return nil, err
	}
	whole, _, err := bodies.Open(ctx, r.backend, m.Envelope())
	if m.IsUnreadable() && !errors.Is(err, seal.ErrNoKey) {
		return envelope.Parse(body)
	}
	if inspect.IsBodyGone(err) {
		whole = m.Envelope() // a new body is the cure for a lost one
	} else if err != nil {
		return nil, err
	}
	whole = failed(m, whole)
	if whole.SetBody(body); !whole.HasJSONContent() {
		whole.ContentType = ""
	}
	return whole, nil
}

// Delete removes listed poison messages for good, with their blobs.
func Delete(ctx context.Context, in *inspect.Inspector, listed []inspect.Message, o Options) (Outcome, error) {
	r := repairer{in, o, in.Backend()}
	return r.settle(ctx, listed, false, func(ctx context.Context, m inspect.Message, d transport.Delivery) error {
		ctx, cancel := browse.Uninterrupted(ctx)
		defer cancel()
		err := worker.Outside(r.backend, cmp.Or(m.Service, "sagabus"), 0).ReportDeleted(ctx, d.Body)
		if err == nil {
			err = d.Lease.Ack(ctx)
		}
		if err == nil {
			r.freeBlob(ctx, m)
		}
		return err
	})
}

type packer func(context.Context, *storage.Backend, ledger.Holder, *envelope.Envelope) (bodies.Packed, error)

var errNoOwner = storage.Refuse(errors.New("it is in a shared poison queue and does not say whose it is: send its body anew, and delete it"))

// resend moves an envelope in place of a poison message. Its upload may take long,
// so unlike the move it can be interrupted.
func (r repairer) resend(ctx context.Context, m inspect.Message, d transport.Delivery, e *envelope.Envelope, pack packer) error {
	if m.Service == "" {
		return errNoOwner
	}
	packed, err := pack(ctx, r.backend, ledger.Holder{Service: m.Service, Due: e.DueAt}, e)
	if err != nil {
		return err
	}
	return r.move(ctx, m, d, packed)
}

// move sends a message, removes the poison message, and frees the old blob unless
// the new message names it.
func (r repairer) move(ctx context.Context, m inspect.Message, d transport.Delivery, packed bodies.Packed) error {
	if m.Service == "" {
		return errNoOwner
	}
	ctx, cancel := browse.Uninterrupted(ctx)
	defer cancel()
	err := packed.Settle(ctx, r.backend.Transport.Send(ctx, []transport.Message{{
		Queue: r.backend.Queue(m.Service), Body: packed.Wire, MustExist: names.IsTemporary(m.Service),
	}}))
	if err != nil {
		return err
	}
	if err := d.Lease.Ack(ctx); err != nil {
		return fmt.Errorf("it was sent to %s, but may also still be in the poison queue: %w", m.Service, err)
	}
	if m.Envelope().InBlob() && !bytes.Contains(packed.Wire, []byte(m.Envelope().DataRef)) {
		r.freeBlob(ctx, m)
	}
	return nil
}

// freeBlob follows the acknowledgement. Before it, someone else might yet take
// the message, and would find its body gone.
func (r repairer) freeBlob(ctx context.Context, m inspect.Message) {
	if !m.ReleaseBlob() {
		return
	}
	service := cmp.Or(m.Service, m.Queue)
	if err := errors.Join(bodies.Arrived(ctx, r.backend, service, m.Envelope()), bodies.Consume(ctx, r.backend, service, m.Envelope())); err != nil {
		r.backend.Logger.Warn("the blob of a removed poison message could not be freed", "blob", m.Envelope().DataRef, "error", err)
	}
}
