package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sagabus/sagabus/internal/message/codec"
)

// Format is the version of our extension attributes.
const Format = 1

// usualAttributeBytes is room enough for the attributes of most envelopes.
const usualAttributeBytes = 640

// wire is the JSON form. CloudEvents allows only scalar attributes, so
// structures travel as JSON inside a string.
type wire struct {
	SpecVersion string `json:"specversion"`
	*Attributes
	Format   int             `json:"sagabus"`
	Headers  string          `json:"headers,omitempty"`
	Progress string          `json:"sbprogress,omitempty"`
	Failure  string          `json:"sbfailure,omitempty"`
	Part     string          `json:"sbpart,omitempty"`
	Sealed   []byte          `json:"sbsealed,omitempty"`
	Binary   []byte          `json:"data_base64,omitempty"`
	Data     json.RawMessage `json:"data,omitempty"`
}

// Parse reads an envelope. The envelope keeps a reference to raw.
func Parse(raw []byte) (*Envelope, error) {
	raw = bytes.TrimPrefix(raw, []byte("\ufeff"))
	e := &Envelope{original: raw}
	w := wire{Attributes: &e.Attributes}
	err := Unmarshal(raw, &w)
	if err != nil {
		err = readLeniently(raw, &w, err)
	}
	switch {
	case w.Format > Format:
		return nil, fmt.Errorf("the envelope has format %d and this build reads up to %d: upgrade Sagabus, then retry the message", w.Format, Format)
	case err != nil:
		return nil, fmt.Errorf("the message is not a CloudEvents JSON envelope, plain or in base64: %w", err)
	case w.SpecVersion != "1.0":
		return nil, fmt.Errorf(`the message is not a CloudEvents 1.0 envelope: "specversion" is %.20q`, w.SpecVersion)
	case w.ID == "" || w.Source == "" || w.Type == "":
		return nil, errors.New(`the envelope needs a non-empty "id", "source" and "type"`)
	}
	if e.sealed = w.Sealed; e.IsSealed() {
		e.DataRef = strings.TrimPrefix(e.DataRef, sealedRef) // and a body beside the sealed one is not read
	} else if e.Data = w.Data; len(w.Binary) > 0 {
		e.Data, e.Binary = w.Binary, true
	} else if e.holdsQuotedText() {
		var text string
		_ = Unmarshal(e.Data, &text) // it was read as part of the envelope
		e.Data, e.Binary = []byte(text), true
	}
	if readNested("headers", w.Headers, &e.Headers) != nil {
		e.Headers = nil // another program's extension of the same name
	}
	err = errors.Join(readNested("sbprogress", w.Progress, &e.Progress), readNested("sbfailure", w.Failure, &e.Failure), e.readPart(w.Part))
	if err != nil {
		return nil, err
	}
	return e, nil
}

func readNested[T any](attribute, text string, into *T) error {
	if text == "" {
		return nil
	}
	if err := Unmarshal([]byte(text), into); err != nil {
		return fmt.Errorf("the envelope's %q is malformed: %w", attribute, err)
	}
	return nil
}

// MarshalJSON writes the envelope with its body byte for byte. One that came sealed is
// sealed again.
func (e *Envelope) MarshalJSON() ([]byte, error) {
	return e.Wire(e.openedWith)
}

// MarshalJSONTo is what [Marshal] calls for an envelope in a stored record.
func (e *Envelope) MarshalJSONTo(out *jsontext.Encoder) error {
	text, err := e.marshal(true)
	if err != nil {
		return err
	}
	return out.WriteValue(text)
}

func (e *Envelope) marshal(isInRecord bool) ([]byte, error) {
	// As JSON, another program's body may nest too deep for the envelope around it, and
	// any body would lose its white space when a record is written.
	inBase64 := e.Binary || e.holdsQuotedText() || codec.IsTooDeep(e.Data) || isInRecord && !codec.IsCompact(e.Data)
	w := wire{SpecVersion: "1.0", Attributes: &e.Attributes, Format: Format}
	if w.Sealed = e.sealed; e.IsSealed() && e.DataRef != "" {
		w.Attributes = new(e.Attributes)
		w.DataRef = sealedRef + e.DataRef
	}
	var headersErr, progressErr, failureErr error
	if len(e.Headers) > 0 {
		w.Headers, headersErr = nested(e.Headers)
	}
	if !reflect.ValueOf(&e.Progress).Elem().IsZero() {
		w.Progress, progressErr = nested(e.Progress)
	}
	if e.Failure != nil {
		w.Failure, failureErr = nested(e.Failure)
	}
	if inBase64 {
		w.Binary = e.Data
	}
	buffer := bytes.NewBuffer(make([]byte, 0, usualAttributeBytes+len(e.Data)))
	partErr := w.writePart(e.Part)
	err := jsonv2.MarshalWrite(buffer, &w, onePass)
	if err = errors.Join(err, partErr, headersErr, progressErr, failureErr); err != nil {
		return nil, err
	}
	out := buffer.Bytes()[:buffer.Len()-1]
	for name, value := range e.extensions() {
		out, _ = jsontext.AppendQuote(append(out, ','), name) // it was read as valid UTF-8
		out = append(append(out, ':'), value...)
	}
	if !inBase64 && len(e.Data) > 0 {
		out = append(append(out, `,"data":`...), e.Data...)
	}
	return append(out, '}'), nil
}

// UnmarshalJSON lets an envelope be part of a stored record.
func (e *Envelope) UnmarshalJSON(raw []byte) error {
	parsed, err := Parse(bytes.Clone(raw))
	if err != nil {
		return err
	}
	// JSON that was in base64 only for the sake of its white space is JSON again.
	if *e = *parsed; e.Binary && !codec.IsCompact(e.Data) && codec.IsJSON(e.Data) {
		e.Binary = false
	}
	return nil
}

func nested[T any](value T) (string, error) {
	text, err := Encode(value)
	return string(text), err
}
