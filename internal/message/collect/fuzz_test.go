package collect

import (
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/message/names"
)

func FuzzToken(f *testing.F) {
	const id = "0194a3c2-7b1e-7000-8000-000000000001"
	for _, seed := range []string{"1.mail." + id, " 1.MAIL." + id + ".1767225600\n", "1.mail.{" + id + "}.-62135596800", "2.mail." + id, "1.a:b." + id, "1..."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var token, again Token
		if token.UnmarshalText([]byte(text)) != nil {
			return
		}
		// Both parts go into the key of a row.
		if service, err := names.Service("", token.Service); err != nil || service != token.Service || len(token.ID) != len(id) || strings.Trim(token.ID, "0123456789abcdef-") != "" {
			t.Errorf("it reads as %#v", token)
		}
		if err := again.UnmarshalText([]byte(" " + strings.ToUpper(token.String()) + "\r\n")); err != nil || again.String() != token.String() || !again.Due.Equal(token.Due) {
			t.Errorf("it reads as %s, and that as %s (%v)", token, again, err)
		}
	})
}
