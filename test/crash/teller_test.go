//go:build linux

package crash

import (
	"context"
	"database/sql"
	"flag"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/sendonly"
)

var rate = flag.Int("rate", 4, "most transfers a second")

const (
	// These keep a slow machine from building a backlog.
	maxUndecided, maxWaiting = 24, 12
	// everyKind is how many transfers it takes to have each kind.
	everyKind = 12
)

// teller orders transfers, and beside each the work of one feature in turn. It meets the
// same faults as the workers.
type teller struct {
	waiter
	journal *journal
	// faulty and client go through the faults, and direct past those of the network.
	faulty, direct *backend.Backend
	client         *sendonly.Client
	// folder is shared with the workers, and db is the user's database in it.
	folder    string
	db        *sql.DB
	calls     sync.WaitGroup
	isResting atomic.Bool

	mu     sync.Mutex
	random *rand.Rand
	orders []order
	// turns has the features on offer, the next one first.
	turns   []feature
	ordered map[feature][]int
	// waiting counts the features' orders that have not returned.
	waiting int
	// wrongAnswers are those that callers got.
	wrongAnswers []string
}

// offer adds features, which come next.
func (t *teller) offer(features ...feature) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turns = append(features[:len(features):len(features)], t.turns...)
}

func (t *teller) hasOrderedEverything() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.orders) >= everyKind && len(t.ordered) == len(t.turns)
}

func (t *teller) isIdle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waiting == 0
}

// serve goes on until the context ends.
func (t *teller) serve(ctx context.Context) {
	for j := t.journal; !t.Failed() && sleep(ctx, time.Second/time.Duration(*rate)); {
		if !t.isResting.Load() && j.count(accepted)-j.subjects(noticed) < maxUndecided {
			t.orderNextFeature(t.transfer(""))
		}
	}
}

func (t *teller) orderNextFeature(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.turns) == 0 || t.waiting >= maxWaiting {
		return
	}
	f := t.turns[0]
	t.turns, t.ordered[f] = append(t.turns[1:], f), append(t.ordered[f], n)
	t.waiting++
	t.calls.Go(func() {
		f.order(t, n)
		t.journal.add(kind("orders of " + nameOf(f)))
		t.mu.Lock()
		defer t.mu.Unlock()
		t.waiting--
	})
}

// send repeats a message under its id until it is accepted, as a user would.
func (t *teller) send(msg any, service, id string, opts ...bus.Option) {
	t.insist("a send to be accepted", func(ctx context.Context) error {
		return t.client.Send(ctx, msg, service, append(opts, bus.WithID(id))...)
	})
}

// insist repeats a call until it succeeds.
func (t *teller) insist(what string, call func(context.Context) error) {
	var err error
	if !t.require(what, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		err = call(ctx)
		return err == nil
	}) {
		t.Logf("%s: %v", what, err)
	}
}

func (t *teller) complain(wrongAnswer string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wrongAnswers = append(t.wrongAnswers, wrongAnswer)
}

// audit looks at the traces of all that was ordered. Ordering must have ended.
func (t *teller) audit() findings {
	a := &audit{teller: t, findings: findings{}}
	t.mu.Lock()
	ordered := maps.Clone(t.ordered)
	if t.waiting > 0 {
		a.add(unfinished, "%d callers still wait", t.waiting)
	}
	for _, answer := range t.wrongAnswers {
		a.add(wrongAnswer, "%s", answer)
	}
	t.mu.Unlock()
	a.books = t.readBooks()
	a.checkTransfers()
	for f, numbers := range ordered {
		f.audit(a, numbers)
	}
	return a.findings
}
