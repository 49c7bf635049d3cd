package azurequeue

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

// The service gives a message that never expires an expiry in this year.
const endOfTime = 9999

func encode(body []byte, verbatim bool) (string, error) {
	limit := maxBytes
	if verbatim {
		limit = maxTextBytes // so that any text that came from a queue can move to another
	}
	switch {
	case len(body) > limit:
		return "", fmt.Errorf("%w: %d bytes, and the limit is %d", transport.ErrTooLarge, len(body), limit)
	case !verbatim:
		return base64.StdEncoding.EncodeToString(body), nil
	case !utf8.Valid(body) || bytes.ContainsFunc(body, isRefusedByXML):
		// The SDK would replace these bytes without a word.
		return "", errors.New("a message that is not in base64 must be UTF-8 text without control characters; send it in base64")
	}
	return string(body), nil
}

func isRefusedByXML(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
}

func decode(m *azqueue.PeekedMessage) transport.Delivery {
	d := transport.Delivery{
		ID:         value(m.MessageID),
		Body:       []byte(value(m.MessageText)),
		Count:      int(value(m.DequeueCount)),
		EnqueuedAt: value(m.InsertionTime),
	}
	d.Body, d.Encoded = drivers.DecodeIfBase64(d.Body)
	if expiry := value(m.ExpirationTime); expiry.Year() < endOfTime {
		d.ExpiresAt = expiry
	}
	return d
}

// seconds rounds a delay or a lease up to what the service counts in.
func seconds(d time.Duration) (int32, error) {
	if d > maxDelay {
		return 0, fmt.Errorf("%s is longer than the 7 days for which a message can be hidden", d)
	}
	return int32((max(d, 0) + time.Second - 1) / time.Second), nil
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
