package dispatch

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/bodies"
	"github.com/sagabus/sagabus/internal/collect"
	"github.com/sagabus/sagabus/internal/names"
	"github.com/sagabus/sagabus/internal/spans"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/transport"
)

// Joint gathers sends that leave in a write of the store, and so need no storing.
type Joint struct {
	Messages []transport.Message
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

// End takes the outcome of the write.
func (j *Joint) End(err error) { j.sending.End(slices.Repeat([]error{err}, len(j.sending))) }
