package gateway

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// This file reads the three modes of CloudEvents' HTTP binding.

const (
	structuredType = "application/cloudevents+json"
	batchType      = "application/cloudevents-batch+json"
	maxBatch       = 1000
)

// mode reads the events of a request's body.
type mode func(body []byte) ([]*event, error)

func modeOf(header http.Header) (mode, error) {
	if encoding := header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, refuse(http.StatusUnsupportedMediaType, "the body has the encoding %.40q: send it uncompressed", encoding)
	}
	mediaType, _, _ := strings.Cut(strings.ToLower(header.Get("Content-Type")), ";")
	switch mediaType = strings.TrimSpace(mediaType); {
	case mediaType == structuredType:
		return readStructured, nil
	case mediaType == batchType:
		return readBatch, nil
	case strings.HasPrefix(mediaType, "application/cloudevents"):
		return nil, refuse(http.StatusUnsupportedMediaType, "events in the format %.80q are not read: use %s or %s", mediaType, structuredType, batchType)
	case slices.ContainsFunc(slices.Collect(maps.Keys(header)), isAttribute):
		return func(body []byte) ([]*event, error) { return readBinary(header, body) }, nil
	}
	return nil, refuse(http.StatusUnsupportedMediaType,
		"the request holds no CloudEvent: send the headers ce-specversion, ce-id, ce-source and ce-type, or the Content-Type %s or %s", structuredType, batchType)
}

func isAttribute(header string) bool { return strings.HasPrefix(strings.ToLower(header), "ce-") }

func readBinary(header http.Header, body []byte) ([]*event, error) {
	e := &event{data: body}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if !isAttribute(name) {
			continue
		}
		for _, value := range header[name] {
			if err := e.setText(name[len("ce-"):], decodeHeader(value)); err != nil {
				return nil, err
			}
		}
	}
	if contentType := header.Get("Content-Type"); contentType != "" && e.attributes["datacontenttype"] == nil {
		if err := e.setText("datacontenttype", contentType); err != nil {
			return nil, err
		}
	}
	return []*event{e}, nil
}

// decodeHeader undoes the binding's quotes and percent signs. Some SDKs write neither, so
// a value that does not decode stands as it is.
func decodeHeader(value string) string {
	if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		value = unquoted
	}
	if decoded, err := url.PathUnescape(value); err == nil && utf8.ValidString(decoded) {
		return decoded
	}
	return value
}

func newDecoder(body []byte) *jsontext.Decoder {
	// The names of a body are its receiver's business. Those of attributes are checked apart.
	return jsontext.NewDecoder(bytes.NewBuffer(withoutBOM(body)), jsontext.AllowDuplicateNames(true))
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

func readStructured(body []byte) ([]*event, error) {
	d := newDecoder(body)
	if d.PeekKind() == '[' {
		return nil, fmt.Errorf("the body is an array: send a batch with the Content-Type %s", batchType)
	}
	e, err := readObject(d)
	if err != nil {
		return nil, err
	}
	return []*event{e}, expectEnd(d)
}

func readBatch(body []byte) (events []*event, err error) {
	d := newDecoder(body)
	if open, err := d.ReadToken(); err != nil || open.Kind() != '[' {
		return nil, fmt.Errorf("a batch must be a JSON array: send a single event with the Content-Type %s", structuredType)
	}
	for d.PeekKind() != ']' {
		if len(events) == maxBatch {
			return nil, refuse(http.StatusRequestEntityTooLarge, "a batch may have %d events: split it", maxBatch)
		}
		e, err := readObject(d)
		if err != nil {
			return nil, inEvent(len(events), err)
		}
		events = append(events, e)
	}
	if _, err := d.ReadToken(); err != nil {
		return nil, malformed(err)
	}
	return events, expectEnd(d)
}

func inEvent(index int, err error) error { return fmt.Errorf("event %d: %w", index+1, err) }

func expectEnd(d *jsontext.Decoder) error {
	if len(bytes.TrimSpace(d.UnreadBuffer())) > 0 {
		return fmt.Errorf("more follows the first JSON value: send several events as one array, with the Content-Type %s", batchType)
	}
	return nil
}

func malformed(err error) error {
	return fmt.Errorf("the body is not valid JSON in UTF-8: %.200s", err.Error())
}

func readObject(d *jsontext.Decoder) (*event, error) {
	if open, err := d.ReadToken(); err != nil {
		return nil, malformed(err)
	} else if open.Kind() != '{' {
		return nil, errors.New("an event must be a JSON object")
	}
	e := &event{}
	for {
		token, err := d.ReadToken()
		if err != nil {
			return nil, malformed(err)
		}
		if token.Kind() == '}' {
			return e, nil
		}
		name := token.String()
		value, err := d.ReadValue()
		if err != nil {
			return nil, malformed(err)
		}
		if err := e.setMember(name, value.Clone()); err != nil {
			return nil, err
		}
	}
}

func (e *event) setMember(name string, value jsontext.Value) (err error) {
	isJSON, isBase64 := strings.EqualFold(name, "data"), strings.EqualFold(name, "data_base64")
	switch {
	case value.Kind() == 'n':
		return nil // CloudEvents takes null for a member that is not there
	case !isJSON && !isBase64:
		return e.set(name, value)
	case e.data != nil:
		return errors.New(`the event has two bodies: send one "data" or one "data_base64"`)
	case isJSON:
		e.data, e.isMember = value, true
		return nil
	}
	var text string
	if err = envelope.Unmarshal(value, &text); err == nil {
		e.data, err = base64.StdEncoding.DecodeString(text)
	}
	if err != nil {
		return errors.New(`"data_base64" must be a string in standard base64, with its padding`)
	}
	return nil
}
