package collect

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// Token names a scheduled or a deferred message. Users store its text.
type Token struct {
	Service string
	ID      string
	// Due is when a scheduled message is due, and zero for a deferred one.
	Due time.Time
}

// ScheduleID names the row that decides whether a scheduled message is cancelled.
func ScheduleID(e *envelope.Envelope) string {
	if e.Schedule == "" {
		return e.Identity()
	}
	return envelope.Derive(e.Identity(), e.Schedule)
}

// ScheduleToken returns the token that cancels a scheduled send.
func ScheduleToken(s Send) Token {
	return Token{Service: s.To, ID: ScheduleID(s.Envelope), Due: cmp.Or(s.Envelope.DueAt, s.Envelope.Time)}
}

const tokenFormat = "1"

// String returns the text that users hold.
func (t Token) String() string {
	text := tokenFormat + "." + t.Service + "." + t.ID
	if !t.Due.IsZero() {
		text += "." + strconv.FormatInt(t.Due.Unix(), 10)
	}
	return text
}

// MarshalText is String for JSON.
func (t Token) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads what String wrote.
func (t *Token) UnmarshalText(text []byte) error {
	malformed := fmt.Errorf("%.80q is not a token: pass what Schedule or Defer returned", text)
	parts := strings.Split(names.Fold(string(text)), ".")
	if len(parts) < 3 || len(parts) > 4 || parts[0] != tokenFormat {
		return malformed
	}
	service, serviceErr := names.Service("", parts[1])
	id, idErr := uuid.Parse(parts[2])
	if serviceErr != nil || idErr != nil {
		return malformed
	}
	*t = Token{Service: service, ID: id.String()}
	if len(parts) == 4 {
		seconds, err := strconv.ParseInt(parts[3], 10, 64)
		if err != nil {
			return malformed
		}
		t.Due = time.Unix(seconds, 0)
	}
	return nil
}
