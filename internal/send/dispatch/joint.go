package dispatch

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/spans"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Joint gathers what leaves in a write of the store: sends, which then need no
// storing, and the acknowledgements of messages that have nothing else left to do.
type Joint struct {
	Messages []transport.Message
	Acks     []transport.Lease
	lenders  []Lender
	sending  spans.Sending
}

// Add takes all of the sends or none. It takes them where the back end is joint,
// and each is just one message that no queue can refuse.
func (j *Joint) Add(ctx context.Context, b *storage.Backend, sends []collect.Send) (taken bool) {
	if len(sends) == 0 || !b.IsJoint() || slices.ContainsFunc(sends, needsDispatch) {
		return false
	}
	messages := make([]transport.Message, len(sends))
	for i, s := range sends {
		if messages[i] = messageTo(b, s.To, s.Envelope, bodies.PackSmall(b, s.Envelope)); messages[i].Body == nil {
			return false
		}
		warnIfUnread(ctx, b, s)
		ledger.NoteKeyUse(ctx, b, ledger.InQueue, s.To)
	}
	traced, sending := spans.StartSending(ctx, sends)
	for i := range sending {
		if wire := bodies.PackSmall(b, traced[i].Envelope); wire != nil {
			messages[i].Body = wire
		}
	}
	j.Messages, j.sending = append(j.Messages, messages...), append(j.sending, sending...)
	return true
}

func needsDispatch(s collect.Send) bool {
	return s.Kind != collect.ToService || s.Foreign != nil || s.Envelope.Session != "" || names.IsTemporary(s.To)
}

// Lender holds a lease that a write may acknowledge in its stead.
type Lender interface {
	// Lend returns the driver's own lease.
	Lend() transport.Lease
	// EndLoan says whether the lease is known to be acknowledged.
	EndLoan(isAcknowledged bool)
}

// Acknowledge adds a lease, where the back end is joint. The lender may be nil.
func (j *Joint) Acknowledge(b *storage.Backend, l Lender) {
	if l != nil && b.IsJoint() {
		j.Acks, j.lenders = append(j.Acks, l.Lend()), append(j.lenders, l)
	}
}

// End takes the outcome of the write.
func (j *Joint) End(err error) {
	for _, l := range j.lenders {
		l.EndLoan(err == nil)
	}
	j.sending.End(slices.Repeat([]error{err}, len(j.sending)))
}
