package backend

import (
	"fmt"
	"strings"
	"testing"
)

// The fuzzer writes all around a part of the password.
func FuzzLocation(f *testing.F) {
	f.Add("postgres", "", "", "db:5432/shop")
	f.Add("REDIS", "1/", "?#", "cache")
	f.Add("amqp", "a@", "@b", "[::1]")
	f.Add("kafka", ";Endpoint=sb://", "", "host")
	f.Fuzz(func(t *testing.T, scheme, before, after, host string) {
		text := scheme + "://user:" + before + "SECRET" + after + "@" + host
		at, err := parse(text)
		if pasted, _ := parse(` "` + text + "\"\r\n"); !strings.ContainsAny(scheme, `"'`) && pasted != at {
			t.Errorf("it reads as %#v, and in quotes as %#v", at, pasted)
		}
		// Otherwise it is a path or a connection string, and the password is none.
		if err == nil && (at.scheme == "sqlite" || !strings.EqualFold(at.scheme, scheme)) || strings.Contains(scheme+host, "SECRET") {
			return
		}
		if shown := fmt.Sprint(err, at, at.missingDriver("transport")); strings.Contains(shown, "SECRET") {
			t.Errorf("the password shows in %q", shown)
		}
	})
}
