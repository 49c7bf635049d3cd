package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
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
	Binary   []byte          `json:"data_base64,omitempty"`
	Data     json.RawMessage `json:"data,omitempty"`
}

var knownMembers = sync.OnceValue(func() map[string]bool {
	known := map[string]bool{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known[name] = true
	}
	return known
})

// Parse reads an envelope. The envelope keeps a reference to raw.
func Parse(raw []byte) (*Envelope, error) {
	raw = bytes.TrimPrefix(raw, []byte("\ufeff"))
	e := &Envelope{original: raw}
	w := wire{Attributes: &e.Attributes}
	err := Unmarshal(raw, &w)
	if err != nil {
		w.Format = FormatOf(raw, "sagabus")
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
	if e.Data = w.Data; len(w.Binary) > 0 {
		e.Data, e.Binary = w.Binary, true
	}
	err = errors.Join(
		readNested("headers", w.Headers, &e.Headers),
		readNested("sbprogress", w.Progress, &e.Progress),
		readNested("sbfailure", w.Failure, &e.Failure),
	)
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

// MarshalJSON writes the envelope with its body byte for byte.
func (e *Envelope) MarshalJSON() ([]byte, error) {
	w := wire{SpecVersion: "1.0", Attributes: &e.Attributes, Format: Format}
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
	if e.Binary {
		w.Binary = e.Data
	}
	buffer := bytes.NewBuffer(make([]byte, 0, usualAttributeBytes+len(e.Data)))
	err := jsonv2.MarshalWrite(buffer, &w, onePass)
	if err = errors.Join(err, headersErr, progressErr, failureErr); err != nil {
		return nil, err
	}
	out, err := e.appendUnknown(buffer.Bytes()[:buffer.Len()-1])
	if !e.Binary && len(e.Data) > 0 {
		out = append(append(out, `,"data":`...), e.Data...)
	}
	return append(out, '}'), err
}

// UnmarshalJSON lets an envelope be part of a stored record.
func (e *Envelope) UnmarshalJSON(raw []byte) error {
	parsed, err := Parse(bytes.Clone(raw))
	if err == nil {
		*e = *parsed
	}
	return err
}

func (e *Envelope) appendUnknown(out []byte) ([]byte, error) {
	if e.original == nil {
		return out, nil
	}
	var members map[string]json.RawMessage
	if err := Unmarshal(e.original, &members); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		// Folded as the JSON reader folds, so that no member is written twice.
		if knownMembers()[strings.ToLower(strings.ToUpper(name))] {
			continue
		}
		quoted, err := Encode(name)
		if err != nil {
			return nil, err
		}
		out = fmt.Appendf(out, ",%s:%s", quoted, members[name])
	}
	return out, nil
}

func nested[T any](value T) (string, error) {
	text, err := Encode(value)
	return string(text), err
}
