// Package afbus reads and writes the messages of the .NET library AFBus.
package afbus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

const (
	// MaxInline is the size above which AFBus keeps a body in a file. It applies the
	// limit itself when it sends a delayed message on.
	MaxInline = 32_000
	// FileContainer is the blob container of those files.
	FileContainer = "bigmessages"
)

// Message is what an AFBus envelope says. Its ids are GUIDs.
type Message struct {
	ID, TransactionID   string
	Sender, Destination string
	// BodyType is an assembly-qualified .NET type.
	BodyType string
	// Body is JSON or, with IsInFile, the name of the blob that holds it.
	Body     string
	IsInFile bool
	// AFBus sends a message on by itself until WakeUp has come. Delay is the part of
	// that wait which the queue was given.
	WakeUp time.Time
	Delay  time.Duration
}

type wireEnvelope struct {
	Type    string `json:"$type"`
	Context wireContext
	Body    string
}

type wireContext struct {
	Type                        string `json:"$type"`
	MessageID                   string
	TransactionID               string
	MessageDelayedTime          *string
	MessageFinalWakeUpTimeStamp *string
	BodyType, Destination       string
	BodyInFile                  bool
	SenderServiceName           *string
	ActualServiceName           *string
}

// Read returns nil and no error for bytes that are no AFBus envelope.
func Read(wire []byte) (*Message, error) {
	var in wireEnvelope
	err := json.Unmarshal(wire, &in)
	c := in.Context
	if c.BodyType == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if id, err := uuid.Parse(c.MessageID); err != nil || id == uuid.Nil {
		return nil, errors.New("its MessageID is missing, so a copy could not be told from another message")
	}
	m := &Message{ID: c.MessageID, TransactionID: c.TransactionID, Destination: c.Destination, BodyType: c.BodyType, Body: in.Body, IsInFile: c.BodyInFile}
	if c.SenderServiceName != nil {
		m.Sender = *c.SenderServiceName
	}
	if c.MessageFinalWakeUpTimeStamp != nil {
		m.WakeUp, err = parseDateTime(*c.MessageFinalWakeUpTimeStamp)
	}
	return m, err
}

// parseDateTime takes a time with no zone for UTC, which is all that AFBus uses.
func parseDateTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		if t, err = time.Parse(time.RFC3339, text+"Z"); err != nil {
			return t, fmt.Errorf("its MessageFinalWakeUpTimeStamp %.40q is no ISO 8601 time", text)
		}
	}
	return t.UTC(), nil
}

// Write returns the message's envelope.
func (m *Message) Write() []byte {
	out := wireEnvelope{Type: "AFBus.AFBusMessageEnvelope, AFBusCore", Body: m.Body, Context: wireContext{
		Type: "AFBus.AFBusMessageContext, AFBusCore", MessageID: m.ID, TransactionID: m.TransactionID,
		BodyType: m.BodyType, Destination: m.Destination, BodyInFile: m.IsInFile,
	}}
	if m.Sender != "" {
		out.Context.SenderServiceName = &m.Sender
	}
	if m.Delay > 0 {
		out.Context.MessageFinalWakeUpTimeStamp = new(m.WakeUp.UTC().Format("2006-01-02T15:04:05.9999999Z"))
		out.Context.MessageDelayedTime = new(timeSpan(m.Delay))
	}
	return encode(out)
}

func timeSpan(d time.Duration) string {
	seconds := int64((d + time.Second - 1) / time.Second)
	return fmt.Sprintf("%d.%02d:%02d:%02d", seconds/86400, seconds/3600%24, seconds/60%60, seconds%60)
}

// encode takes only strings and values that were read from JSON, which cannot fail.
func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
