package envelope

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/message/seal"
)

// In memory an envelope is clear. On the wire its body and error texts are one sealed
// record in "sbsealed", and all else stays readable, so that a process with no key can
// still put the message back.
const (
	// sealedEncoding keeps a build that knows no sealing from running a handler.
	sealedEncoding = "sealed"
	// sealedRef goes before the dataref. Such a build would otherwise copy the blob to a
	// name under which it does not open.
	sealedRef = "sealed:"
	// Encrypted stands in for a text that is sealed.
	Encrypted = "encrypted"
)

// secrets are the line of JSON that the body follows in the sealed record. The line is
// empty for most messages.
type secrets struct {
	Binary   bool   `json:"binary,omitempty"`
	Encoding string `json:"encoding,omitempty"`
	Failure  string `json:"failure,omitempty"`
	// Errors has the error of each handler that has given up.
	Errors map[string]string `json:"errors,omitempty"`
}

// IsSealed reports an envelope whose body and error texts have not been opened.
func (e *Envelope) IsSealed() bool { return len(e.sealed) > 0 || e.Encoding == sealedEncoding }

// SealedWith returns the id of the key that a sealed envelope needs, or "" for a clear one.
func (e *Envelope) SealedWith() (string, error) {
	if e.IsSealed() && !seal.IsSealed(e.sealed) {
		return "", seal.ErrChanged
	}
	return seal.KeyOf(e.sealed)
}

// place is what a body belongs to, and what says how to read it.
func (e *Envelope) place() []string {
	return []string{"message", e.Source, e.ID, e.Type, e.ContentType, e.DataRef}
}

// Unseal opens a sealed envelope. After an error it is as it was, and has no body.
func (e *Envelope) Unseal(keys *seal.Ring) error {
	if !e.IsSealed() {
		return nil
	}
	record, err := keys.OpenSealed(e.sealed, e.place()...)
	line, body, _ := bytes.Cut(record, []byte("\n"))
	var s secrets
	if err == nil && (e.Encoding != sealedEncoding || len(line) > 0 && Unmarshal(line, &s) != nil) {
		err = seal.ErrChanged
	}
	if errors.Is(err, seal.ErrNoKey) {
		return fmt.Errorf("the message is %w", err)
	} else if err != nil {
		return fmt.Errorf("the message cannot be read: %w", err)
	}
	if len(body) > 0 {
		e.Data = body
	}
	e.Binary, e.Encoding, e.sealed, e.openedWith = s.Binary, s.Encoding, nil, keys
	// A process with no key may have dropped these, or written its own.
	if e.Failure != nil && e.Failure.Error == Encrypted && s.Failure != "" {
		e.Failure = new(*e.Failure)
		e.Failure.Error = s.Failure
	}
	e.Progress.Handlers = maps.Clone(e.Progress.Handlers)
	for name, text := range s.Errors {
		if h := e.Progress.Handlers[name]; h.Error == Encrypted {
			h.Error = text
			e.Progress.Handlers[name] = h
		}
	}
	return nil
}

// Wire returns the bytes for a queue, sealed with the first key if there is one. An
// envelope that the keys do not open keeps its sealed record as it is.
func (e *Envelope) Wire(keys *seal.Ring) ([]byte, error) {
	if !keys.IsSealing() && e.openedWith == nil && !e.IsSealed() {
		return e.marshal(e.Session != "") // spares the usual message the copy below
	}
	out := *e
	if out.Unseal(keys) != nil {
		return out.marshal(false)
	}
	if !keys.IsSealing() {
		keys = out.openedWith
	}
	if !keys.IsSealing() || e.IsNotice() {
		return out.marshal(e.Session != "") // a session's messages wait in records
	}
	if err := out.seal(keys); err != nil {
		return nil, err
	}
	return out.marshal(false)
}

// seal changes nothing that the envelope shares with its copies.
func (e *Envelope) seal(keys *seal.Ring) (err error) {
	s := secrets{Binary: e.Binary, Encoding: e.Encoding}
	if e.Failure != nil {
		e.Failure = new(*e.Failure)
		s.Failure, e.Failure.Error = e.Failure.Error, Encrypted
	}
	e.Progress.Handlers = maps.Clone(e.Progress.Handlers)
	for name, h := range e.Progress.Handlers {
		if h.Error == "" {
			continue
		}
		if s.Errors == nil {
			s.Errors = map[string]string{}
		}
		s.Errors[name], h.Error = h.Error, Encrypted
		e.Progress.Handlers[name] = h
	}
	var line []byte
	if s.Binary || s.Encoding != "" || s.Failure != "" || s.Errors != nil {
		line, err = Marshal(&s)
	}
	e.sealed = keys.Seal(slices.Concat(line, []byte("\n"), e.Data), e.place()...)
	e.Data, e.Binary, e.Encoding = nil, false, sealedEncoding
	return err
}
