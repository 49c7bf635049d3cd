package rekey

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// nestedMessage is a sealed envelope inside a row, such as a session's log holds.
type nestedMessage struct {
	start, end int
	key        string
}

// sealedMessagesIn finds envelopes in a JSON payload by their attribute, so it need not
// know the kinds of row. It leaves out users' data, which may quote an envelope.
func sealedMessagesIn(payload []byte) (found []nestedMessage) {
	const attribute = "sbsealed"
	if !bytes.Contains(payload, []byte(`"`+attribute+`"`)) {
		return nil
	}
	type object struct {
		start    int
		isSealed bool
	}
	var open []object
	d := jsontext.NewDecoder(bytes.NewBuffer(payload), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		token, err := d.ReadToken()
		if err != nil {
			return found
		}
		container, tokens := d.StackIndex(d.StackDepth())
		switch offset, isName := int(d.InputOffset()), container == '{' && tokens%2 == 1 && token.Kind() == '"'; {
		case token.Kind() == '{':
			open = append(open, object{start: offset - 1})
		case isName && token.String() == "data":
			_ = d.SkipValue() // the next read meets any error again
		case isName && token.String() == attribute:
			open[len(open)-1].isSealed = true
		case token.Kind() == '}':
			closed := open[len(open)-1]
			if open = open[:len(open)-1]; !closed.isSealed || len(found) > 0 && found[len(found)-1].end > closed.start {
				continue
			}
			if key := keyOfMessage(payload[closed.start:offset]); key != "" {
				found = append(found, nestedMessage{start: closed.start, end: offset, key: key})
			}
		}
	}
}

func keyOfMessage(raw []byte) (key string) {
	if e, err := envelope.Parse(raw); err == nil {
		key, _ = e.SealedWith() // no key opens a damaged one
	}
	return key
}
