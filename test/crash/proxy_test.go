//go:build linux

package crash

import (
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

const (
	droppedRequest  kind = "requests dropped"
	droppedResponse kind = "responses dropped"
	delayed         kind = "requests delayed"
	throttled       kind = "requests throttled"
)

var networkFaults = []kind{droppedRequest, droppedResponse, delayed, throttled}

// weather deals out the network faults in turn, at random distances, so that
// even a short run meets them all.
type weather struct {
	journal   *journal
	isResting atomic.Bool

	mu     sync.Mutex
	random *rand.Rand
	// spacing is the mean number of calls between faults, or zero for none.
	spacing, untilNext, turn int
}

func (w *weather) setSpacing(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spacing = n
}

// draw returns a fault, or "", and a random time for it to last.
func (w *weather) draw(fits func(kind) bool) (kind, time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fault := networkFaults[w.turn%len(networkFaults)]
	if w.untilNext--; w.spacing == 0 || w.isResting.Load() || w.untilNext > 0 || !fits(fault) {
		return "", 0
	}
	w.turn, w.untilNext = w.turn+1, w.random.IntN(2*w.spacing)
	w.journal.add(fault)
	return fault, time.Duration(w.random.Int64N(int64(time.Second)))
}

func (w *weather) overHTTP(r azureguard.Request) azureguard.Fault {
	switch fault, d := w.draw(func(k kind) bool { return k != droppedResponse || r.Kind.Writes() }); fault {
	case droppedRequest:
		return azureguard.DropRequest
	case droppedResponse:
		return azureguard.DropResponse
	case throttled:
		return azureguard.Throttle
	case delayed:
		time.Sleep(d)
	}
	return azureguard.None
}

// proxy returns the address of a TCP proxy before a server. It knows no
// protocol: it drops bytes by cutting the connection in their place.
func (w *weather) proxy(t *testing.T, upstream string) string {
	listener, err := net.Listen("tcp", testserver.Addr(testserver.FreePort(t)))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", upstream)
			if err != nil {
				client.Close()
				continue
			}
			go w.relay(client, server, func(k kind) bool { return k != droppedResponse })
			go w.relay(server, client, func(k kind) bool { return k == droppedResponse })
		}
	}()
	return listener.Addr().String()
}

func (w *weather) relay(from, to net.Conn, fits func(kind) bool) {
	defer from.Close()
	defer to.Close()
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		chunk := buffer[:n]
		switch fault, d := w.draw(fits); fault {
		case droppedRequest, droppedResponse:
			return
		case delayed:
			time.Sleep(d)
		case throttled:
			const pieces = 8
			for range pieces - 1 {
				_, _ = to.Write(chunk[:n/pieces]) // the last write finds any error
				chunk = chunk[n/pieces:]
				time.Sleep(d / pieces)
			}
		}
		if _, err := to.Write(chunk); err != nil {
			return
		}
	}
}
