// Package outbox records that a message was handled, together with what must
// follow from that. A handler's outcome is committed as a [Record] first and
// replayed afterwards, so whichever delivery finds the record can finish the work
// without running the handler again.
//
// This file knows nothing of where a record is kept. rows.go keeps records in the
// bus's own store.
package outbox

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Record is the outcome of one handler's work on one message. Its JSON is stored.
type Record struct {
	Sends []collect.Send `json:"sends,omitempty"`
	// Link and Unlink are the index rows, such as a saga's aliases, to write and to delete.
	Link   []ledger.Ref `json:"link,omitempty"`
	Unlink []ledger.Ref `json:"unlink,omitempty"`
	// HandedOn means that the handler forwarded or deferred a message that asks for
	// a receipt. The receipt is then owed by that copy, and by no delivery of this one.
	HandedOn bool `json:"handedOn,omitempty"`
	// Dues are what the work adds for a join to wait for, if the message is a forked part.
	Dues envelope.Dues `json:"dues,omitzero"`
	// Discarded means that the message expired and no handler ran.
	Discarded bool `json:"discarded,omitempty"`
	// Erased means that an operator has deleted the sends, and the rest of the saga.
	Erased bool `json:"erased,omitempty"`

	// Sent are sends that left together with the commit, and so are not stored.
	Sent []collect.Send `json:"-"`
	// SendErrors has the result of each send in the latest replay.
	SendErrors []error `json:"-"`
	// AfterReplay, if set, lets the place that keeps the record free its sends.
	AfterReplay func(context.Context) `json:"-"`
}

// NoteOwed sets HandedOn if one of the sends takes over the incoming message's receipt,
// and counts in Dues those that the message's join must wait for.
func (r *Record) NoteOwed(in *envelope.Envelope) {
	r.HandedOn = r.HandedOn || slices.ContainsFunc(r.Sends, func(s collect.Send) bool {
		return s.Envelope != nil && s.Envelope.ID == in.ID && s.Envelope.Source == in.Source && s.Envelope.Receipt != ""
	})
	for _, s := range r.Sends {
		if e := s.Envelope; in.Part != nil && e != nil && e.Part != nil && in.Part.Caused(e.Part.From) {
			r.Dues.From, r.Dues.Sent = e.Part.From, max(r.Dues.Sent, e.Part.Number)
		}
	}
}

// Encode returns the record as it is stored.
func (r *Record) Encode() ([]byte, error) {
	encoded, err := envelope.Marshal(r)
	if err != nil {
		return nil, storage.Refuse(err)
	}
	return encoded, nil
}

// Decode reads what Encode returned.
func Decode(encoded []byte) (*Record, error) {
	r := &Record{}
	return r, envelope.Unmarshal(encoded, r)
}

// HasWork reports whether a replay does anything.
func (r *Record) HasWork() bool { return len(r.Sends) > 0 || r.HasLinks() }

// HasLinks reports whether a replay changes an index.
func (r *Record) HasLinks() bool { return len(r.Link)+len(r.Unlink) > 0 }

// IsOrdered reports whether any send belongs to a session.
func (r *Record) IsOrdered() bool {
	return slices.ContainsFunc(r.Sends, func(s collect.Send) bool { return s.Envelope != nil && s.Envelope.Session != "" })
}

// Replay carries out a committed record of a service. It may be repeated: the
// sends keep their ids. Indexes come first, so that the answer to a send finds a
// saga instance by its new alias.
func (r *Record) Replay(ctx context.Context, b *storage.Backend, service string) error {
	for _, ref := range r.Link {
		if _, err := ledger.For(b, service, ref.Subject).Write(ctx, ledger.Record{Key: ref.Key}.Overwrite()); err != nil {
			return err
		}
	}
	for _, ref := range r.Unlink {
		if err := ledger.For(b, service, ref.Subject).Remove(ctx, ref.Key); err != nil {
			return err
		}
	}
	r.SendErrors = dispatch.Each(ctx, b, r.Sends)
	if err := dispatch.Worst(r.SendErrors); err != nil {
		return err
	}
	if r.AfterReplay != nil {
		r.AfterReplay(ctx)
	}
	return nil
}
