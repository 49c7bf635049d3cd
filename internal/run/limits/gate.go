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
	// errLapsed reports a ticket that could not be renewed, and so may be someone else's.
	errLapsed = errors.New("the handler's share of its limit could not be renewed")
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

	// mu guards the gate, its agents and their tickets. It is never held during a request.
	mu     sync.Mutex
	agents map[Allowance]*agent
	// ready is the highest Ready of any request.
	ready int
	// looks has the latest answer of OldestWaiting for each limit.
	looks map[string]look
}

// NewGate returns a gate. It also calls the lines of limits that it does not have, which
// an earlier build may have left.
func NewGate(c Config) *Gate {
	g := &Gate{Config: c, byName: map[string]Limit{}, agents: map[Allowance]*agent{}, looks: map[string]look{}}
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
	g.enter(ctx, a, func(ag *agent) {
		g.ready, t.agent, ag.waiters = max(g.ready, r.Ready), ag, append(ag.waiters, t)
		if r.Call != "" {
			ag.recent.arrivals = append(ag.recent.arrivals, r.Call)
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
		g.enter(ctx, a, func(ag *agent) { ag.recent.arrivals = append(ag.recent.arrivals, c.Call) }).leave()
	}
}

// enter makes a change at an allowance's agent, and has that look at the store. The
// caller must leave again.
func (g *Gate) enter(ctx context.Context, a Allowance, change func(*agent)) *agent {
	g.mu.Lock()
	defer g.mu.Unlock()
	ag := g.agents[a]
	if ag == nil {
		name, _ := a.parts()
		ag = newAgent(g, a, g.byName[name])
		g.agents[a] = ag
		go ag.run(context.WithoutCancel(ctx))
	}
	ag.users++
	ag.dismissLast()
	change(ag)
	ag.poke()
	return ag
}

// extra returns how many messages of an allowance should wait in the processes, at most.
func (g *Gate) extra(a Allowance) int {
	if _, isKeyed := a.parts(); isKeyed {
		return min(g.ready, sharedByKeys/len(g.agents))
	}
	return g.ready
}

// pending is a change that its caller waits for.
type pending struct{ done chan error }

func newPending() pending { return pending{make(chan error, 1)} }

// await does not end with the caller's context, since the write may still be made. Each
// sync of an agent has a time limit.
func (p pending) await(ag *agent) error {
	defer ag.leave()
	return <-p.done
}
