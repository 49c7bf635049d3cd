package foreign

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/transport"
)

const plainSource = "plain"

// Plain says how a service reads the messages that have no envelope.
type Plain struct {
	// Type is the wire name that such a message is routed by.
	Type  string
	Shape collect.Shape
	// IsVerbatim means that senders write no base64.
	IsVerbatim bool
}

// IsOurs reports whether Sagabus wrote a message, even one that this build cannot read.
func IsOurs(body []byte) bool {
	var marks struct{ SpecVersion, Sagabus json.RawMessage }
	return json.Unmarshal(body, &marks) == nil && marks.SpecVersion != nil && marks.Sagabus != nil
}

// Read wraps a plain message, with its body as the JSON of the service's type.
// Its id comes from the queue's, since two messages may have the same text; with
// no such id, the caller must give it one.
func (p *Plain) Read(d transport.Delivery, keys *seal.Ring) (*envelope.Envelope, error) {
	body := d.Body
	// Text such as "test" or "1234" happens to be valid base64, and the transport has
	// then decoded it by mistake.
	if d.Encoded != nil && (p.IsVerbatim || p.Shape != collect.Bytes && !utf8.Valid(body)) {
		body = d.Encoded
	}
	e := &envelope.Envelope{}
	e.Source, e.Type, e.Time = plainSource, p.Type, d.EnqueuedAt.UTC()
	if d.ID != "" {
		// The time tells apart the messages of a queue that uses its ids again.
		e.ID = envelope.Derive(d.ID, e.Time.Format(time.RFC3339Nano), string(keys.Digest(body)))
	}
	text := bytes.TrimPrefix(body, byteOrderMark)
	var err error
	switch {
	case p.Shape == collect.Bytes:
		e.Data, err = envelope.Encode(body)
	case !utf8.Valid(text):
		err = errors.New("the plain message is not UTF-8 text: have its sender write UTF-8, or accept []byte")
	case p.Shape == collect.Text:
		e.Data, err = envelope.Encode(string(text))
	default:
		if err = json.Unmarshal(text, (*json.RawMessage)(&e.Data)); err != nil {
			err = fmt.Errorf("the plain message is not JSON, as %s needs: mend its sender, or accept a string: %w", p.Type, err)
		}
	}
	return e, err
}
