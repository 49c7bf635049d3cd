//go:build linux

package crash

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/sendonly"
)

const (
	// A branch is a few accounts that its transfers fight over. New ones keep
	// opening, so that no account grows without end.
	branchAccounts, branchTransfers = 4, 100
	// maxOpen keeps a slow machine from building a backlog.
	maxOpen = 24
	// largeMemo puts the messages, the marks and the state of a transfer in blobs.
	largeMemo = 200 << 10
	killerID  = "killer"
)

// teller orders transfers, through the same faults that the workers meet.
type teller struct {
	c      *campaign
	client *sendonly.Client

	mu     sync.Mutex
	random *rand.Rand
	orders []order
}

func accountName(branch, n int) string { return fmt.Sprintf("b%d-%d", branch, n%branchAccounts) }

// serve goes on until the context ends and every kind of transfer was ordered.
func (t *teller) serve(ctx context.Context) {
	const everyKind = 12
	for j := t.c.journal; !t.c.Failed() && (ctx.Err() == nil || j.count(accepted) < everyKind); {
		if ctx.Err() != nil || j.count(accepted)-j.subjects(noticed) < maxOpen {
			t.order("")
		}
		backoff.Sleep(ctx, time.Second/time.Duration(*rate))
	}
}

// order sends a new transfer, from a random account unless one is named.
func (t *teller) order(from string) {
	o, n := t.compose(from)
	if p, isOne := payrollBeside(n); isOne {
		t.send(p, transfers, p.ID)
	}
	t.send(o, transfers, o.ID)
	t.c.journal.add(accepted)
	if n%5 == 0 {
		t.send(o, transfers, o.ID)
		t.c.journal.add(resent)
	}
}

func (t *teller) compose(from string) (o order, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, payer := len(t.orders), t.random.IntN(branchAccounts)
	o = order{
		ID: fmt.Sprint("t", n), Amount: 1 + t.random.IntN(1000), Answer: confirm,
		From: cmp.Or(from, accountName(n/branchTransfers, payer)),
		To:   accountName(n/branchTransfers, payer+1+t.random.IntN(branchAccounts-1)),
	}
	switch n % 7 {
	case 1:
		o.Answer = object
	case 3:
		o.Answer, o.Deadline = ignore, time.Second
	case 5: // races the replies
		o.Deadline = time.Millisecond + time.Duration(t.random.Int64N(int64(time.Second)))
	}
	if n%12 == 2 {
		o.Memo = strings.Repeat(o.ID, largeMemo/len(o.ID))
	}
	t.orders = append(t.orders, o)
	return o, n
}

// send repeats a message under its id until it is accepted, as a user would.
func (t *teller) send(msg any, service, id string) {
	t.c.require("a send to be accepted", func() bool {
		ctx, cancel := context.WithTimeout(t.c.Context(), 30*time.Second)
		defer cancel()
		return t.client.Send(ctx, msg, service, bus.WithID(id)) == nil
	})
}
