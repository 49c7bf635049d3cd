package functions

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

// request has maps, since a message's own fields join the host's in Metadata and
// may differ from them only in case.
type request struct{ Data, Metadata map[string]json.RawMessage }

// The queue service gives a message that never expires an expiry in this year.
const endOfTime = 9999

func readDelivery(body io.Reader, t trigger) (d transport.Delivery, err error) {
	var r request
	if err := json.NewDecoder(body).Decode(&r); err != nil {
		return d, fmt.Errorf("the request is not a custom handler's JSON of up to %d bytes: %w", maxRequest, err)
	}
	value, found := r.Data[t.Name]
	if !found && len(r.Data) == 1 {
		for _, value = range r.Data {
			found = true
		}
	}
	if !found {
		return d, errors.New("the request's Data does not hold one message: write function.json with functions.Generate")
	}
	if d.Body, err = t.message(value); err != nil {
		return d, err
	}
	if t.isUndecoded {
		d.Body, d.Encoded = drivers.DecodeIfBase64(d.Body)
	}
	// An id that the message has overwritten is still the same on every delivery.
	d.ID = r.text("Id")
	count, _ := strconv.Atoi(r.text("DequeueCount")) // unknown counts as the first
	d.Count, d.EnqueuedAt, d.Until = max(count, 1), r.time("InsertionTime"), r.time("NextVisibleTime")
	if expiry := r.time("ExpirationTime"); expiry.Year() < endOfTime {
		d.ExpiresAt = expiry
	}
	return d, nil
}

// message undoes the host's wrapping: base64 for the data type "binary", and
// otherwise up to two layers of JSON string.
func (t trigger) message(value json.RawMessage) ([]byte, error) {
	text, layers := unquote(value)
	isBinary := strings.EqualFold(t.DataType, binary)
	// With no function.json to go by, text shows itself by its second layer.
	if isBinary || t.Type == "" && layers == 1 {
		if body, err := base64.StdEncoding.DecodeString(text); err == nil {
			return body, nil
		} else if isBinary && layers == 1 {
			return nil, errors.New(`the message is not in base64, although function.json has "dataType": "binary"`)
		}
	}
	return []byte(text), nil
}

func unquote(value json.RawMessage) (text string, layers int) {
	for text = string(value); layers < 2 && strings.HasPrefix(text, `"`); layers++ {
		var inner string
		if json.Unmarshal([]byte(text), &inner) != nil {
			break
		}
		text = inner
	}
	return text, layers
}

func (r request) text(name string) string {
	text, _ := unquote(r.Metadata[name])
	return text
}

// time is zero for what is missing or no time.
func (r request) time(name string) time.Time {
	t, _ := time.Parse(time.RFC3339, r.text(name))
	return t
}
