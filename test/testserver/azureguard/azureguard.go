// Package azureguard puts a loopback proxy in front of Azurite that makes it as
// strict and as awkward as Azure. It refuses what is past Azure's limits and
// fails the test for it, counts requests, and injects faults.
package azureguard

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/test/testserver/azurite"
)

// Guard is a running proxy. Its methods are safe for concurrent use.
type Guard struct {
	azurite.Endpoints
	// URL is a connection string that leads through the guard.
	URL string
	// Azurite is the server behind the guard.
	Azurite *azurite.Server

	upstream *http.Transport

	mu         sync.Mutex
	counts     Counts
	violations []string
	quirks     Quirks
	deleted    map[string]time.Time
	choose     func(Request) Fault
	latency    time.Duration
	down       bool
}

// Start runs an Azurite and a guard until the test ends.
func Start(tb testing.TB) *Guard {
	tb.Helper()
	return Before(tb, azurite.Start(tb))
}

// Before puts a new guard, with its own counts and faults, before a running
// Azurite. That is cheap, so parallel tests can each have one.
func Before(tb testing.TB, server *azurite.Server) *Guard {
	g := &Guard{
		Azurite: server,
		// Node.js closes a connection that has been idle for five seconds.
		upstream: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: 2 * time.Second, DisableCompression: true},
		counts:   Counts{},
		quirks:   Quirks{EmptyPages: true, DeleteTime: time.Second},
		deleted:  map[string]time.Time{},
	}
	tb.Cleanup(func() {
		g.upstream.CloseIdleConnections()
		for _, violation := range g.TakeViolations() {
			tb.Errorf("Azure would refuse %s", violation)
		}
	})
	g.Queue = g.listen(tb, queueService, server.Queue)
	g.Table = g.listen(tb, tableService, server.Table)
	g.Blob = g.listen(tb, blobService, server.Blob)
	g.URL = g.ConnectionString()
	return g
}

// ConformanceURL returns SAGABUS_TEST_AZURE_URL, with which users test their
// own account, or else the URL of a new guard.
func ConformanceURL(tb testing.TB) string {
	tb.Helper()
	if own := os.Getenv("SAGABUS_TEST_AZURE_URL"); own != "" {
		return own
	}
	return Start(tb).URL
}

// Counts holds how many requests of each kind arrived, retries included.
type Counts map[Kind]int

// Total adds up all kinds but [EmptyPage].
func (c Counts) Total() int {
	total := -c[EmptyPage]
	for _, n := range c {
		total += n
	}
	return total
}

// Counts returns the requests since the start or the last TakeCounts.
func (g *Guard) Counts() Counts {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.counts)
}

// TakeCounts returns what Counts does, and starts again from zero.
func (g *Guard) TakeCounts() Counts {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := g.counts
	g.counts = Counts{}
	return taken
}

// TakeViolations returns the broken limits so far, which then no longer fail
// the test.
func (g *Guard) TakeViolations() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := g.violations
	g.violations = nil
	return taken
}

func (g *Guard) listen(tb testing.TB, svc service, endpoint string) string {
	target, err := url.Parse(endpoint)
	if err != nil {
		tb.Fatal(err)
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		body, err := io.ReadAll(raw.Body)
		if err != nil {
			hangUp()
		}
		g.serve(w, classify(svc, raw, body), target.Host)
	}))
	tb.Cleanup(func() {
		g.SetDown(true) // or Close could wait for a client that keeps coming
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return proxy.URL + target.Path
}

func (g *Guard) serve(w http.ResponseWriter, r Request, upstreamHost string) {
	if g.getsEmptyPage(r) {
		r.Kind = EmptyPage
	}
	violation := checkLimits(r)
	g.mu.Lock()
	g.counts[r.Kind]++
	if violation != nil {
		g.violations = append(g.violations, fmt.Sprintf("%s on %q: %v", r.Kind, r.Resource, violation))
	}
	g.mu.Unlock()

	switch fault := g.fault(r); {
	case fault == DropRequest:
		hangUp()
	case fault == Throttle:
		refuse(w, r, http.StatusServiceUnavailable, "ServerBusy")
	case violation != nil:
		refuse(w, r, http.StatusBadRequest, "InvalidInput")
	case r.Kind == EmptyPage:
		writeEmptyPage(w, r)
	case r.Kind == Create && g.isBeingDeleted(r):
		refuse(w, r, http.StatusConflict, string(r.service)+"BeingDeleted")
	default:
		g.forward(w, r, upstreamHost, fault)
	}
}

func (g *Guard) forward(w http.ResponseWriter, r Request, host string, fault Fault) {
	target := *r.raw.URL
	target.Scheme, target.Host = "http", host
	if r.Kind == TableQuery {
		target.RawQuery = g.pageQuery(r)
	}
	out, err := http.NewRequestWithContext(r.raw.Context(), r.raw.Method, target.String(), bytes.NewReader(r.Body))
	if err != nil {
		hangUp()
	}
	out.Header = r.raw.Header.Clone()
	resp, err := g.upstream.RoundTrip(out)
	if err != nil {
		hangUp()
	}
	defer resp.Body.Close()
	succeeded := resp.StatusCode < http.StatusMultipleChoices
	if succeeded && r.Kind == Destroy {
		g.noteDeletion(r)
	}
	if succeeded && fault == DropResponse {
		_, _ = io.Copy(io.Discard, resp.Body) // let Azurite finish
		hangUp()
	}
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	if succeeded && fault == CutResponse {
		body, _ := io.ReadAll(resp.Body)
		if len(body) > 0 {
			_, _ = w.Write(body[:len(body)/2])
			_ = http.NewResponseController(w).Flush()
		}
		hangUp()
	}
	if _, err := io.Copy(w, resp.Body); err != nil {
		hangUp()
	}
}

// hangUp closes the client's connection and does not return.
func hangUp() { panic(http.ErrAbortHandler) }

func refuse(w http.ResponseWriter, r Request, status int, code string) {
	kind, body := "application/xml", "<Error><Code>%s</Code><Message>Refused by the guard.</Message></Error>"
	if r.service == tableService {
		kind, body = "application/json", `{"odata.error":{"code":%q,"message":{"value":"Refused by the guard."}}}`
	}
	w.Header().Set("Content-Type", kind)
	w.Header().Set("x-ms-error-code", code)
	w.WriteHeader(status)
	fmt.Fprintf(w, body, code)
}
