// Package dashboard is a web page for whoever is on call: services with their
// depths and rates, failures by cause, sagas, and conversations. It needs none
// of the services' Go types. Timelines, rates and logs come from the history,
// which each service turns on for itself.
package dashboard

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/backend"
)

// Option configures a dashboard.
type Option func(*config)

type config struct {
	isReadOnly      bool
	hosts, services []string
}

// WithReadOnly hides the buttons that change messages, services and sagas, and
// refuses those requests. By default they are allowed.
func WithReadOnly() Option { return func(c *config) { c.isReadOnly = true } }

// WithHosts adds DNS names by which the dashboard may be reached. By default it
// answers only to localhost and to IP addresses, and refuses any other Host with
// status 403, which defeats DNS rebinding.
func WithHosts(names ...string) Option {
	return func(c *config) {
		for _, name := range names {
			c.hosts = append(c.hosts, hostOf(name))
		}
	}
}

// WithServices names services to show beside those that are found. Only a
// transport that cannot list its queues needs it, and only without a store. A
// bad name is reported by the pages.
func WithServices(names ...string) Option {
	return func(c *config) { c.services = append(c.services, names...) }
}

// New returns the dashboard of a back end. It ignores the request's path, so it
// works under any prefix, with or without [http.StripPrefix]. It refuses
// cross-origin writes, but signs nobody in: whoever reaches it can read every
// message, so put it behind your own authentication.
func New(b *backend.Backend, opts ...Option) http.Handler {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	return c.guard(http.NewCrossOriginProtection().Handler(newSite(b, c)))
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (c config) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		switch {
		case !c.answersTo(hostOf(r.Host)):
			http.Error(w, "The dashboard does not answer to this host name. Allow it with dashboard.WithHosts, or with the command's --host.", http.StatusForbidden)
		case c.isReadOnly && r.Method != http.MethodGet && r.Method != http.MethodHead:
			http.Error(w, "This dashboard is read-only.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (c config) answersTo(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost" || host != "" && slices.Contains(c.hosts, host)
}

func hostOf(address string) string {
	address = strings.TrimSpace(address)
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address, _, _ = strings.Cut(rest, "/")
	}
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(address, "[]"), "."))
}
