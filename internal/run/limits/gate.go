package limits

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// sharedByKeys is how many messages all the keys of a process keep ready between them.
const sharedByKeys = 512

var (
	// ErrFull reports that a message should wait in the line: see [Gate.Join].
	ErrFull = errors.New("the limit is used up")
	// ErrLapsed reports a ticket that could not be renewed, and so may be someone else's.
	ErrLapsed = errors.New("the handler's share of its limit could not be renewed")
)

// Config describes the service that a gate is for.
type Config struct {
	Backend *storage.Backend
	// Queue is the name without the environment's prefix.
	Service, Queue string
	Lease          time.Duration
	Limits         []Limit
}

// Gate is one process's way to the limits of a service. It makes no request and has
// no goroutine while no message uses it.
type Gate struct {
	Config
	byName map[string]Limit

	// mu guards the gate, its keepers and their tickets. It is never held during a request.
	mu      sync.Mutex
	keepers map[Allowance]*keeper
	// ready is the highest Ready of any request.
	ready int
	// looks has the latest answer of OldestWaiting for each limit.
	looks map[string]look
}

// NewGate returns a gate. It also calls the lines of limits that it does not have, which
// an earlier build may have left.
func NewGate(c Config) *Gate {
	g := &Gate{Config: c, byName: map[string]Limit{}, keepers: map[Allowance]*keeper{}, looks: map[string]look{}}
	for _, l := range c.Limits {
		g.byName[ledger.Escape(l.Name)] = l
	}
	return g
}

// Request says how a message waits for a ticket.
type Request struct {
	// Call is the id of the call that brought the message from this allowance's line.
	Call string
	// HasWaited gives the message a place in the process, whoever is in the line.
	HasWaited bool
	// HasNoQueue makes it wait there for as long as it takes.
	HasNoQueue bool
	// Ready is how many messages of one allowance the caller can keep waiting.
	Ready int
	// BeforeWait frees what others could use meanwhile. If it reports false, the
	// message goes to the line.
	BeforeWait func() bool
}

// Take waits until a message may start. The caller must release the ticket.
func (g *Gate) Take(ctx context.Context, a Allowance, r Request) (*Ticket, error) {
	t := &Ticket{since: instantOf(time.Now()), isSeated: r.HasWaited || r.HasNoQueue, changed: make(chan struct{}, 1)}
	t.lapsed, t.lapse = context.WithCancel(context.Background())
	g.enter(ctx, a, func(k *keeper) {
		g.ready, t.keeper, k.waiters = max(g.ready, r.Ready), k, append(k.waiters, t)
		if r.Call != "" {
			k.news.arrivals = append(k.news.arrivals, r.Call)
		}
	})
	if err := t.wait(ctx, r); err != nil {
		t.Release()
		return nil, err
	}
	return t, nil
}

// Arrived is for a message that was called and has taken no ticket, such as an expired
// one. The next is called in its place.
func (g *Gate) Arrived(ctx context.Context, c envelope.Called) {
	if a := Allowance(c.Allowance); a.isValid() && g.Backend.HasStore() {
		g.enter(ctx, a, func(k *keeper) { k.news.arrivals = append(k.news.arrivals, c.Call) }).leave()
	}
}

// enter makes a change at an allowance's keeper, and has that look at the store. The
// caller must leave again.
func (g *Gate) enter(ctx context.Context, a Allowance, change func(*keeper)) *keeper {
	g.mu.Lock()
	defer g.mu.Unlock()
	k := g.keepers[a]
	if k == nil {
		name, _ := a.parts()
		k = newKeeper(g, a, g.byName[name])
		g.keepers[a] = k
		go k.run(context.WithoutCancel(ctx))
	}
	k.users++
	k.dismissLast()
	change(k)
	k.poke()
	return k
}

// extra returns how many messages of an allowance should wait in the processes, at most.
func (g *Gate) extra(a Allowance) int {
	if _, isKeyed := a.parts(); isKeyed {
		return min(g.ready, sharedByKeys/len(g.keepers))
	}
	return g.ready
}

// errand is a change that its caller waits for.
type errand struct{ done chan error }

func newErrand() errand { return errand{make(chan error, 1)} }

// await does not end with the caller's context, since the write may still be made. Each
// round of a keeper has a time limit.
func (e errand) await(k *keeper) error {
	defer k.leave()
	return <-e.done
}
