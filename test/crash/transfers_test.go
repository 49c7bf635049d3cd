//go:build linux

package crash

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/saga"
)

// This is the traffic and the audit of the bank.

const (
	wrongSteps   defect = "a transfer took impossible steps"
	lostEntry    defect = "a stored send has no effect"
	surplusEntry defect = "an effect is doubled, or comes from a discarded step"
	unbalanced   defect = "the books do not balance"
)

// A branch is a few accounts that its transfers fight over. New ones keep
// opening, so that no account grows without end.
const branchAccounts, branchTransfers = 4, 100

func accountName(branch, n int) string { return fmt.Sprintf("b%d-%d", branch, n%branchAccounts) }

// transfer orders a new one, from a random account unless one is named, and returns its number.
func (t *teller) transfer(from string) int {
	o := t.compose(from)
	t.send(o, transfers, o.ID)
	t.journal.record(event{Kind: accepted, Subject: o.ID, At: time.Now()})
	if o.N%5 == 0 {
		t.send(o, transfers, o.ID)
		t.journal.add(resent)
	}
	return o.N
}

func (t *teller) compose(from string) order {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, payer := len(t.orders), t.random.IntN(branchAccounts)
	o := order{
		N: n, ID: fmt.Sprint("t", n), Amount: 1 + t.random.IntN(1000), Answer: confirm, Memo: secret,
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
		o.Memo = large + o.ID
	}
	t.orders = append(t.orders, o)
	return o
}

func (a *audit) checkTransfers() {
	// due counts each entry up for a stored send, and down for a booking.
	due, balances := map[entry]int{}, map[string]int{}
	for _, o := range a.orders {
		c := a.closingOf(o)
		entries, moved := c.Sent, 0
		switch c.Status {
		case saga.Aborted:
			entries = append(entries, c.Undo...)
		case saga.Completed:
			moved = o.Amount
		}
		balances[o.From] -= moved
		balances[o.To] += moved
		for _, e := range entries {
			due[e]++
		}
	}
	for name, want := range balances {
		account := stored[account](a, accounts, name)
		if account.Balance != want {
			a.add(unbalanced, "%s holds %d, not %d", name, account.Balance, want)
		}
		for _, e := range account.Entries {
			due[e]--
		}
	}
	for e, n := range due {
		if n > 0 {
			a.add(lostEntry, "%d on %s for %s", e.Amount, e.Account, e.Transfer)
		} else if n < 0 {
			a.add(surplusEntry, "%d on %s for %s", e.Amount, e.Account, e.Transfer)
		}
	}
}

// stored returns the data of a saga that has the name of its service, if there is any.
func stored[D any](a *audit, name, key string) D {
	s, err := saga.NewReader[D](a.direct, name, name).Get(a.Context(), key)
	if !errors.Is(err, saga.ErrNotFound) {
		must(a.T, err)
	}
	return s.Data
}

// closingOf checks the steps of a transfer, and returns what it has sent.
func (a *audit) closingOf(o order) (c closing) {
	texts := a.books[folio{transfers, o.N}]
	if len(texts) == 0 {
		t := stored[transfer](a, transfers, o.ID)
		a.add(unfinished, "%s took the steps %v", o.ID, t.Steps)
		return closing{trail: t.trail}
	}
	must(a.T, json.Unmarshal([]byte(texts[0]), &c))
	hasDeadline := o.Deadline > 0 && c.Took >= o.Deadline
	isPossible := map[string]bool{
		"completed: open debited credited": o.Answer == confirm,
		"aborted: open debited objected":   o.Answer == object,
		"aborted: open debited overdue":    hasDeadline,
		"aborted: open overdue":            hasDeadline,
	}
	if path := string(c.Status) + ": " + strings.Join(c.Steps, " "); !isPossible[path] || len(texts) > 1 {
		a.add(wrongSteps, "%s is %s, and ended %d times", o.ID, path, len(texts))
	}
	if c.OrderSum != o.sum() {
		a.add(lostMessage, "the content of the order %s", o.ID)
	}
	if !a.journal.has(noticed, o.ID) {
		a.add(lostMessage, "the notice of %s", o.ID)
	}
	return c
}
