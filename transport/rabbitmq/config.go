package rabbitmq

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

const temporaryModeExpiry = 30 * time.Minute

type config struct {
	url           string // holds the password
	host          string
	tls           *tls.Config
	dialTimeout   time.Duration
	openOnly      bool
	transient     bool
	expiry        time.Duration
	prepareDelays bool
	prefetch      int
}

func parseConfig(raw string, s transport.Settings) (config, error) {
	// The parsers' own errors quote the URL. An "@" after the host means that
	// part of the password was taken for something that errors do name.
	malformed := errors.New("rabbitmq: the URL must look like amqp://user:password@host:5672/vhost, with / ? # @ % and spaces in the password percent-encoded")
	u, err := url.Parse(strings.Trim(raw, " \t\r\n\"'"))
	if err != nil || u.Hostname() == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return config{}, malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return config{}, malformed
	}
	c := config{host: u.Host, tls: s.TLS, openOnly: s.NoCreate, dialTimeout: 30 * time.Second}
	forClient := url.Values{}
	for _, name := range slices.Sorted(maps.Keys(query)) { // a parameter may come in two spellings
		values := query[name]
		name = strings.ToLower(name)
		switch value := strings.ToLower(strings.TrimSpace(values[0])); name {
		case "mode":
			if err := c.setMode(value); err != nil {
				return config{}, err
			}
		case "delays":
			if c.prepareDelays = value == "prepare"; !c.prepareDelays {
				return config{}, fmt.Errorf("rabbitmq: delays=%q in the URL: the only value is prepare", value)
			}
		case "prefetch":
			n, err := strconv.ParseUint(value, 10, 16)
			if c.prefetch = int(n); err != nil || n == 0 {
				return config{}, fmt.Errorf("rabbitmq: prefetch=%q in the URL: use a whole number from 1 to 65535", value)
			}
		case "heartbeat", "connection_timeout", "channel_max", "auth_mechanism",
			"cacertfile", "certfile", "keyfile", "server_name_indication":
			forClient[name] = values
		default:
			return config{}, fmt.Errorf("rabbitmq: unknown URL parameter %q: see docs/backends/rabbitmq.md for the known ones", name)
		}
	}
	u.RawQuery = forClient.Encode()
	c.url = u.String()
	uri, err := amqp.ParseURI(c.url)
	if err != nil {
		return config{}, fmt.Errorf("%w; heartbeat, connection_timeout and channel_max are whole numbers", malformed)
	}
	if uri.ConnectionTimeout > 0 {
		c.dialTimeout = time.Duration(uri.ConnectionTimeout) * time.Millisecond
	}
	return c, nil
}

func (c *config) setMode(mode string) error {
	switch mode {
	case "persistent":
	case "transient":
		c.transient = true
	case "temporary":
		c.transient, c.expiry = true, temporaryModeExpiry
	case "open-only":
		c.openOnly = true
	default:
		return fmt.Errorf("rabbitmq: mode=%q in the URL: use persistent, transient, temporary or open-only", mode)
	}
	return nil
}
