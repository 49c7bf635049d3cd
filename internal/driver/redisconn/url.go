package redisconn

import (
	"cmp"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A prefix holds no hash tag, no pattern character and no separator.
var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// badURL never quotes the URL: a password with a stray / ? or # ends up in any
// of its parts.
func badURL(problem string) error {
	return errors.New("redis: bad URL: " + problem + " (percent-encode any / ? # @ & or % in a password)")
}

// address is all that a URL says.
type address struct {
	*redis.UniversalOptions
	prefix string
	// acceptedRisks holds the values of the option accept_risk.
	acceptedRisks []string
}

func parseURL(raw string, tlsConfig *tls.Config) (o *address, err error) {
	const shape = "want redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS"
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" || u.Fragment != "" {
		return nil, badURL(shape)
	}
	o = &address{prefix: "sagabus", UniversalOptions: &redis.UniversalOptions{
		Protocol:                 2,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		DialerRetries:            1, // commands are retried as a whole
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}}
	if password, ok := u.User.Password(); ok {
		o.Username, o.Password = u.User.Username(), password
	} else {
		o.Password = u.User.Username() // as redis-cli reads it
	}
	if o.DB, err = strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0")); err != nil || o.DB < 0 {
		return nil, badURL("the path must be a database number")
	}
	if u.Scheme == "rediss" {
		o.TLSConfig = cmp.Or(tlsConfig.Clone(), &tls.Config{})
	}
	if err = o.applyQuery(u.RawQuery); err != nil {
		return nil, err
	}
	port := "6379"
	if o.MasterName != "" {
		port = "26379"
	}
	o.Addrs = append([]string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, o.Addrs...)
	switch {
	case o.IsClusterMode && (o.MasterName != "" || o.DB != 0):
		return nil, badURL("a cluster has no master_name and no database number")
	case len(o.Addrs) > 1 && !o.IsClusterMode && o.MasterName == "":
		return nil, badURL("addr needs cluster=true or master_name")
	}
	return o, nil
}

func (o *address) applyQuery(rawQuery string) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return badURL("the options are not NAME=VALUE pairs joined by &")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) { // an option may come in two spellings
		values := query[name]
		value := values[len(values)-1]
		switch strings.ToLower(name) {
		case "prefix":
			if o.prefix = value; !validPrefix.MatchString(value) {
				return badURL("prefix must be 1 to 64 letters, digits, dots, hyphens and underscores")
			}
		case "cluster":
			if o.IsClusterMode, err = strconv.ParseBool(value); err != nil {
				return badURL("cluster must be true or false")
			}
		case "addr":
			for _, addr := range values {
				host, port, _ := net.SplitHostPort(addr)
				if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
					return badURL("addr must be HOST:PORT")
				}
			}
			o.Addrs = append(o.Addrs, values...)
		case "accept_risk":
			for name := range strings.SplitSeq(strings.ToLower(strings.Join(values, ",")), ",") {
				if name = strings.TrimSpace(name); name != evictionRisk && name != noAOFRisk {
					return badURL("accept_risk must be " + evictionRisk + ", " + noAOFRisk + " or both with a comma between them")
				}
				o.acceptedRisks = append(o.acceptedRisks, name)
			}
		case "master_name":
			o.MasterName = value
		case "sentinel_username":
			o.SentinelUsername = value
		case "sentinel_password":
			o.SentinelPassword = value
		default:
			return badURL("the only options are prefix, accept_risk, cluster, addr, master_name, sentinel_username and sentinel_password")
		}
	}
	return nil
}
