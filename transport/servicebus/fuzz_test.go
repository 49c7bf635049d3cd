package servicebus

import (
	"fmt"
	"strings"
	"testing"
)

// The fuzzer writes all around the key.
func FuzzConnectionString(f *testing.F) {
	f.Add("Endpoint=sb://Shop.example/;SharedAccessKeyName=root;", "=")
	f.Add(`" endpoint = sb://localhost:5672 ; `, ` ; sharedaccesskeyname=n;UseDevelopmentEmulator=TRUE;"`)
	f.Add("Endpoint=sb://shop", ";EntityPath=q")
	f.Add("sb://shop?", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(strings.ToLower(before+after), "secret") {
			t.Skip()
		}
		a, err := parseAddress(before + "SharedAccessKey=secret" + after)
		if shown := fmt.Sprint(err, a.host); strings.Contains(shown, "secret") {
			t.Errorf("the key shows in %q", shown)
		}
		if err != nil || a.connectionString == "" {
			return
		}
		if again, err := parseAddress(a.connectionString); err != nil || again != a {
			t.Errorf("it reads as %+v, and what the SDK gets as %+v (%v)", a, again, err)
		}
	})
}
