// Package foreign translates between our envelope and the formats of other
// programs: plain messages, AFBus, and Event Grid's own schema.
package foreign

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/interop/eventgrid"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

var byteOrderMark = []byte("\ufeff")

// Recognise reads a message of AFBus or Event Grid. It returns nil and no
// error for any other bytes.
func Recognise(body []byte) (*envelope.Envelope, error) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if e, err := readAFBus(body); e != nil || err != nil {
		return e, err
	}
	return readEventGrid(body), nil
}

// readEventGrid gives the same envelope as the event would have in CloudEvents' schema.
func readEventGrid(body []byte) *envelope.Envelope {
	event, isEvent := eventgrid.Read(body)
	sent, err := envelope.ParseTime(event.EventTime)
	if !isEvent || err != nil {
		return nil
	}
	e := &envelope.Envelope{Data: event.Data}
	e.ID, e.Source, e.Type, e.Subject, e.Time = event.ID, event.Topic, event.EventType, event.Subject, sent
	return e
}

// Write turns a foreign send into a message of the transport.
func Write(ctx context.Context, b *storage.Backend, s collect.Send) (m transport.Message, err error) {
	e := s.Envelope
	if e.Receipt != "" {
		return m, storage.Refuse(errors.New("only a Sagabus service answers a request or an undo message: send it to one"))
	}
	delay := time.Until(e.DueAt)
	m = transport.Message{Queue: b.Queue(s.To), Delay: b.CapForeignDelay(delay)}
	switch format := s.Foreign.Format; format {
	case collect.AFBus:
		m.Body, err = writeAFBus(ctx, b, s, m.Delay)
	case collect.Plain, collect.Verbatim:
		m.Body, m.Verbatim = append([]byte{}, e.Data...), format == collect.Verbatim
		if delay > m.Delay {
			err = storage.Refuse(fmt.Errorf("this transport delays a plain message by %s at most: use a shorter delay", m.Delay))
		}
	default:
		err = fmt.Errorf("a stored send in the format %q needs a newer build", format)
	}
	return m, err
}
