package ledger

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// Cursor hides the last key of a page, or the end of that key, from users.
func Cursor(last string) string { return base64.RawURLEncoding.EncodeToString([]byte(last)) }

// Resume returns where the page after a cursor begins. The cursor's key must
// have the prefix.
func Resume(cursor, prefix string) (from string, err error) {
	last, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(cursor))
	if err != nil || len(last) > 200 || !IsKey(string(last)) || !strings.HasPrefix(string(last), prefix) {
		return "", fmt.Errorf("%.40q is not a cursor of this listing: pass the Next of the page before", cursor)
	}
	return After(string(last)), nil
}
