package envelope

import (
	"encoding/json"
	"errors"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/sagabus/sagabus/internal/message/codec"
)

// Encode is json.Marshal without the HTML escapes, which would make some
// bodies six times their size.
func Encode(value any) ([]byte, error) { return codec.Standard(value) }

var onePass = jsonv2.JoinOptions(
	jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false),
	jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false), // either would change the bytes of bodies
)

// Marshal is a faster Encode, and the one to use for a record that holds envelopes.
// Users' values are written by package codec.
func Marshal(value any) ([]byte, error) { return jsonv2.Marshal(value, onePass) }

// Unmarshal reads our own types as json.Unmarshal does, in a quarter of the time,
// but stops at the first error.
func Unmarshal(text []byte, into any) error {
	err := jsonv2.Unmarshal(text, into, onePass)
	if syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax {
		syntax.JSONPointer = "" // it would quote names from inside a body; the offset stays
	}
	return err
}

// FormatOf reads only the format version of an object. It is for when Unmarshal has
// failed, which a newer format may cause by changing the other members.
func FormatOf(object []byte, member string) (format int) {
	var members map[string]json.RawMessage
	if Unmarshal(object, &members) != nil || Unmarshal(members[member], &format) != nil {
		return 0
	}
	return format
}
