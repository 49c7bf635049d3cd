package redisconn

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
)

func FuzzURL(f *testing.F) {
	f.Add("p@ss/w?rd#%", "host:6380/2?prefix=shop&accept_risk=no-aof,Eviction")
	f.Add("", "a?cluster=true&addr=b:1&ADDR=c:2")
	f.Add(" ", "[::1]?master_name=m&prefix=a&Prefix=b")
	f.Add("/", "host/-1?unknown")
	f.Fuzz(func(t *testing.T, password, rest string) {
		password = "SECRET" + password
		if _, err := parseURL("redis://user:"+password+"@"+rest, nil); err != nil && strings.Contains(err.Error(), "SECRET") {
			t.Errorf("the password shows in %q", err)
		}
		text := "redis://" + url.UserPassword("user", password).String() + "@" + rest
		a, err := parseURL(text, nil)
		if err != nil || strings.Contains(rest, "@") {
			return
		}
		if a.Username != "user" || a.Password != password || !validPrefix.MatchString(a.prefix) || len(a.Addrs) == 0 || a.DB < 0 {
			t.Errorf("it reads as %+v with the prefix %q", a.UniversalOptions, a.prefix)
		}
		if again, err := parseURL(" "+text+"\r\n", nil); err != nil || !reflect.DeepEqual(a, again) {
			t.Errorf("it reads as %+v, and again as %+v (%v)", a, again, err)
		}
	})
}
