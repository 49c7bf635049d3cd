package azureguard

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is what goes wrong with one request.
type Fault int

const (
	// None lets the request through.
	None Fault = iota
	// DropRequest hangs up before Azurite sees the request.
	DropRequest
	// DropResponse hangs up after the request succeeded. Refusals get through.
	// Go's HTTP client repeats a GET by itself if it had reused a connection.
	DropResponse
	// CutResponse hangs up half-way through the body of a success.
	CutResponse
	// Throttle answers 503 ServerBusy.
	Throttle
)

// SetFaults has choose pick the fault of every later request; nil ends that.
// It is called concurrently, and may block to hold a request back.
func (g *Guard) SetFaults(choose func(Request) Fault) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.choose = choose
}

// SetLatency holds every later request back for d.
func (g *Guard) SetLatency(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latency = d
}

// SetDown starts or ends an outage, in which the guard hangs up on everyone.
func (g *Guard) SetDown(down bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.down = down
}

// First is a choice for SetFaults that hits the first n requests of a kind.
func First(n int, kind Kind, fault Fault) func(Request) Fault {
	var seen atomic.Int64
	return func(r Request) Fault {
		if r.Kind == kind && seen.Add(1) <= int64(n) {
			return fault
		}
		return None
	}
}

// Rates are the shares of requests, from 0 to 1, that meet each fault.
type Rates struct {
	DropRequest, Throttle float64
	// DropResponse applies only to kinds that write.
	DropResponse float64
}

// Random is a choice for SetFaults. A seed gives the same sequence of draws;
// which request gets which draw depends on the order in which they arrive.
func Random(seed uint64, rates Rates) func(Request) Fault {
	var mu sync.Mutex
	source := rand.New(rand.NewPCG(seed, 0))
	return func(r Request) Fault {
		mu.Lock()
		defer mu.Unlock()
		switch draw := source.Float64(); {
		case draw < rates.DropRequest:
			return DropRequest
		case draw < rates.DropRequest+rates.Throttle:
			return Throttle
		case draw < rates.DropRequest+rates.Throttle+rates.DropResponse && r.Kind.Writes():
			return DropResponse
		}
		return None
	}
}

func (g *Guard) fault(r Request) Fault {
	g.mu.Lock()
	choose, latency, down := g.choose, g.latency, g.down
	g.mu.Unlock()
	select {
	case <-time.After(latency):
	case <-r.raw.Context().Done():
		return DropRequest
	}
	switch {
	case down:
		return DropRequest
	case choose == nil:
		return None
	}
	return choose(r)
}
