package dispatch

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// ordered gathers a batch's messages for sessions, so that they share their writes.
type ordered struct {
	inSessions []*sessions.Message
	// sessionOrigins holds, for each message, the index of the send that it was made from.
	sessionOrigins []int
	// heldBack has the outage that a send met, by its session key.
	heldBack map[string]error
}

func (o *ordered) addOrdered(origin int, service string, e *envelope.Envelope) error {
	if err := o.heldBack[e.Session]; err != nil {
		return err
	}
	o.inSessions, o.sessionOrigins = append(o.inSessions, &sessions.Message{Service: service, Envelope: e}), append(o.sessionOrigins, origin)
	return nil
}

// holdBack keeps later messages from overtaking one that will be sent again.
func (o *ordered) holdBack(session string, err error) {
	if session == "" || err == nil || storage.IsRefusal(err) {
		return
	}
	if o.heldBack == nil {
		o.heldBack = map[string]error{}
	}
	o.heldBack[session] = err
}

func (d *batch) appendToSessions(ctx context.Context) {
	if len(d.inSessions) == 0 {
		return
	}
	sessions.Append(ctx, d.Backend, d.inSessions)
	for i, m := range d.inSessions {
		d.holdBack(m.Envelope.Session, m.Err)
		d.report(d.sessionOrigins[i], transport.Message{Queue: d.Queue(m.Service), MustExist: names.IsTemporary(m.Service)}, m.Err)
	}
	d.inSessions, d.sessionOrigins = nil, nil
}
