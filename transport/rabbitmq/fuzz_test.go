package rabbitmq

import (
	"net/url"
	"reflect"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

func FuzzURL(f *testing.F) {
	f.Add("p@ss/w?rd#%", "host:5673/shop?mode=Transient&prefetch=10&heartbeat=5")
	f.Add("?mode=", "host?delays=prepare&connection_timeout=100")
	f.Add("", "host/%2f?prefetch=1&Prefetch=2")
	f.Fuzz(func(t *testing.T, password, rest string) {
		if password += "SECRET"; strings.Contains(strings.ToLower(rest), "secret") {
			t.Skip()
		}
		typed, err := parseConfig("amqp://user:"+password+"@"+rest, transport.Settings{})
		if err != nil && strings.Contains(strings.ToLower(err.Error()), "secret") || strings.Contains(typed.host, "SECRET") {
			t.Errorf("a password that is not escaped would show: %v, %q", err, typed.host)
		}
		text := "amqp://" + url.UserPassword("user", password).String() + "@" + rest
		c, err := parseConfig(text, transport.Settings{})
		if err != nil || strings.Contains(rest, "@") {
			return
		}
		if uri, err := amqp.ParseURI(c.url); err != nil || uri.Password != password || c.prefetch < 0 || c.prefetch > 65535 {
			t.Errorf("the client gets the password %q (%v), with a prefetch of %d", uri.Password, err, c.prefetch)
		}
		if pasted, err := parseConfig(`"`+text+"\"\r\n", transport.Settings{}); err != nil || !reflect.DeepEqual(c, pasted) {
			t.Errorf("it reads as %+v, and in quotes as %+v (%v)", c, pasted, err)
		}
	})
}
