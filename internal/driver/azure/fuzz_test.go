package azure

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// The fuzzer writes all around the key.
func FuzzConnectionString(f *testing.F) {
	f.Add("DefaultEndpointsProtocol=https;AccountName=shop;", ";EndpointSuffix=core.windows.net")
	f.Add(" accountname = SHOP \r\n", ";;queueendpoint=http://127.0.0.1:10001/shop/")
	f.Add("AccountName=shop ", " BlobEndpoint=https://h")
	f.Add("UseDevelopmentStorage=true;", "")
	f.Add("azure://shop?QueueEndpoint=https://h&", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		const key = "c2VjcmV0c2VjcmV0"
		if strings.Contains(strings.ToLower(before+after), strings.ToLower(key)) {
			t.Skip()
		}
		text := before + "AccountKey=" + key + after
		a, err := parse(text)
		if shown := fmt.Sprint(err, Describe(text)); strings.Contains(strings.ToLower(shown), strings.ToLower(key)) {
			t.Errorf("the key shows in %q", shown)
		}
		if pasted, pastedErr := parse(` "` + text + "\"\r\n"); (err == nil) != (pastedErr == nil) || err == nil && !reflect.DeepEqual(a, pasted) {
			t.Errorf("it reads as %v (%v), and in quotes as %v (%v)", a, err, pasted, pastedErr)
		}
		if err != nil {
			return
		}
		again := "AccountName=" + a.account + ";AccountKey=" + a.key
		for svc, endpoint := range a.endpoints {
			again += ";" + string(svc) + "Endpoint=" + endpoint
		}
		if reread, err := parse(again); err != nil || reread.key != a.key || len(reread.endpoints) != len(a.endpoints) {
			t.Errorf("it reads as %v, and written out again as %v (%v)", a, reread, err)
		}
	})
}
