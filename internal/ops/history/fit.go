package history

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// maxNesting keeps a record with a body inside it well within what package json reads.
const maxNesting = 5000

// clip shortens a text to at most limit bytes, and shows that it did.
func clip(text string, limit int) string {
	const more = "…"
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:max(limit-len(more), 0)], "") + more
}

// clipName leaves alone every id and type that this bus can send. Those of other
// programs may be longer.
func clipName(text string) string { return clip(text, names.MaxText) }

// content keeps a body whole if it can, and else its start if that is text.
func content(body []byte, limit int) Content {
	c := Content{Size: len(body)}
	switch {
	case len(body) == 0 || limit == 0:
	case len(body) <= limit && bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) < maxNesting && json.Valid(body):
		c.JSON = body
	default:
		if text := clip(string(body[:min(len(body), limit+1)]), limit); isText(body, limit) {
			c.Text = text
		}
	}
	return c
}

// isText looks at the start only, and allows for a character that the cut splits.
func isText(body []byte, limit int) bool {
	end := min(len(body), limit)
	for end < len(body) && end > max(limit-utf8.UTFMax, 0) && !utf8.RuneStart(body[end]) {
		end--
	}
	return utf8.Valid(body[:end])
}

// fit encodes a record, and gives up half of its largest part at a time until it
// is within the limit. What identifies the run always stays.
func fit(r *Record, limit int) ([]byte, error) {
	for {
		encoded, err := envelope.Encode(r)
		if err != nil || len(encoded) <= limit || !r.shrink() {
			return encoded, err
		}
	}
}

func (r *Record) shrink() bool {
	body, data, logs, sends := r.Message.Body.weight(), r.Saga.Data.weight(), weigh(r.Logs), weigh(r.Sends)
	switch max(body, data, logs, sends) {
	case 0:
		return false
	case body:
		r.Message.Body.halve()
	case data:
		r.Saga.Data.halve()
	case logs:
		cut := (len(r.Logs) + 1) / 2
		r.Logs, r.MoreLogs = r.Logs[cut:], r.MoreLogs+cut
	default:
		kept := len(r.Sends) / 2
		r.Sends, r.MoreSends = r.Sends[:kept], r.MoreSends+len(r.Sends)-kept
	}
	return true
}

func weigh[T Line | Send](items []T) int {
	if len(items) == 0 {
		return 0
	}
	encoded, _ := envelope.Encode(items) // the whole record has been encoded before
	return len(encoded)
}

func (c Content) weight() int { return len(c.JSON) + len(c.Text) }

func (c *Content) halve() {
	const shortest = 32
	text := string(c.JSON) + c.Text
	if c.JSON, c.Text = nil, ""; len(text) > shortest {
		c.Text = clip(text, len(text)/2)
	}
}
