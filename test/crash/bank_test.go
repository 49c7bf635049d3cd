//go:build linux

package crash

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// Nothing in this bank is idempotent, and every step leaves a trace, so a step
// that is lost or repeated shows in the books.

const transfers, accounts = "transfers", "accounts"

// answer is what the receiving account does after it has booked a credit.
type answer string

const (
	confirm answer = "confirm"
	object  answer = "object"
	ignore  answer = "ignore"
)

type order struct {
	N            int
	ID, From, To string
	Amount       int
	Answer       answer
	// Deadline is zero for none, so that no timeout hides a lost message.
	Deadline time.Duration
	Memo     string
}

type posting struct {
	Transfer, Account string
	Amount            int
	// Voucher is new in every run of a step, and so tells a send of the run
	// that was stored from that of one that was discarded.
	Voucher string
	Answer  answer
	Memo    string
}

type (
	debit    posting
	credit   posting
	undo     posting
	debited  struct{}
	credited struct{ Objects bool }
	overdue  struct{}
	// notice goes to a plain handler when a transfer is decided.
	notice struct{ Transfer string }
	// killer ends every process that handles it.
	killer struct{ Account string }
)

// entry is a line in an account.
type entry struct {
	Transfer, Account, Voucher string
	Amount                     int
	MemoSum                    uint32
}

func (p posting) entry() entry {
	return entry{p.Transfer, p.Account, p.Voucher, p.Amount, checksum(p.Memo)}
}

func (o order) sum() uint32 { return checksum(fmt.Sprint(o)) }

func checksum(text string) uint32 { return crc32.ChecksumIEEE([]byte(text)) }

type transfer struct {
	Order  order
	Opened time.Time
	trail
}

type trail struct {
	Steps []string
	// Sent is what the accounts must hold, and Undo what they must after an abort.
	Sent, Undo []entry
}

// closing is the line that a transfer leaves in the books.
type closing struct {
	trail
	Status   saga.Status
	OrderSum uint32
	Took     time.Duration
}

type transferSaga struct{ *worker }

func (t transferSaga) Define(d *saga.Definition[transfer]) {
	saga.StartedBy(d, func(m order) string { return m.ID }, t.open)
	saga.OnReply(d, t.debited)
	saga.OnReply(d, t.credited)
	saga.OnTimeout(d, t.overdue)
}

func (t transferSaga) step(s *saga.Instance[transfer], name string) {
	t.work()
	s.Data.Steps = append(s.Data.Steps, name)
}

func (t transferSaga) open(_ context.Context, s *saga.Instance[transfer], m order) error {
	if t.step(s, "open"); len(s.Data.Steps) > 1 {
		return nil // a repeat, whose trace would be lost if its second undo were refused
	}
	s.Data.Opened = time.Now()
	if s.Data.Order = m; m.Deadline > 0 {
		if err := s.SetTimeout(overdue{}, m.Deadline); err != nil {
			return err
		}
	}
	return post[debit](s, m.From, -m.Amount)
}

func (t transferSaga) debited(_ context.Context, s *saga.Instance[transfer], _ debited) error {
	t.step(s, "debited")
	return post[credit](s, s.Data.Order.To, s.Data.Order.Amount)
}

func (t transferSaga) credited(_ context.Context, s *saga.Instance[transfer], m credited) error {
	if m.Objects {
		t.step(s, "objected")
		s.Abort("the payee objects")
		return closeTransfer(s, saga.Aborted)
	}
	t.step(s, "credited")
	s.Complete()
	return closeTransfer(s, saga.Completed)
}

func (t transferSaga) overdue(_ context.Context, s *saga.Instance[transfer], _ overdue) error {
	t.step(s, "overdue")
	s.Abort("no answer in time")
	return closeTransfer(s, saga.Aborted)
}

func closeTransfer(s *saga.Instance[transfer], status saga.Status) error {
	t := s.Data
	text, err := json.Marshal(closing{t.trail, status, t.Order.sum(), time.Since(t.Opened)})
	return errors.Join(err, s.Send(notice{s.Key()}, transfers), s.Send(folio{transfers, t.Order.N}.line(string(text)), accounts))
}

func post[M debit | credit](s *saga.Instance[transfer], account string, amount int) error {
	o := s.Data.Order
	do := posting{Transfer: o.ID, Account: account, Amount: amount, Voucher: rand.Text(), Answer: o.Answer, Memo: o.Memo}
	back := posting{Transfer: o.ID, Account: account, Amount: -amount, Voucher: rand.Text()}
	s.Data.Sent, s.Data.Undo = append(s.Data.Sent, do.entry()), append(s.Data.Undo, back.entry())
	if err := s.Compensate(undo(back), accounts); err != nil {
		return err
	}
	return s.Send(M(do), accounts)
}

type account struct {
	Balance int
	Entries []entry
}

type accountSaga struct{ *worker }

func (a accountSaga) Define(d *saga.Definition[account]) {
	saga.StartedBy(d, func(m debit) string { return m.Account }, func(_ context.Context, s *saga.Instance[account], m debit) error {
		a.book(s, posting(m))
		return s.Reply(debited{})
	})
	saga.StartedBy(d, func(m credit) string { return m.Account }, func(_ context.Context, s *saga.Instance[account], m credit) error {
		if a.book(s, posting(m)); m.Answer == ignore {
			return nil
		}
		return s.Reply(credited{Objects: m.Answer == object})
	})
	saga.StartedBy(d, func(m undo) string { return m.Account }, func(_ context.Context, s *saga.Instance[account], m undo) error {
		a.book(s, posting(m))
		return nil
	})
	saga.StartedBy(d, func(m killer) string { return m.Account }, func(context.Context, *saga.Instance[account], killer) error {
		a.die(killerStruck)
		return nil
	})
}

func (a accountSaga) book(s *saga.Instance[account], p posting) {
	if a.work(); a.mustPause.Swap(false) {
		a.pause(s.Key())
	}
	s.Data.Balance += p.Amount
	s.Data.Entries = append(s.Data.Entries, p.entry())
}

func (w *worker) serveBank() {
	saga.Register(w.transfers, transfers, transferSaga{w}, saga.Optimistic())
	saga.Register(w.accounts, accounts, accountSaga{w})
	saga.Register(w.accounts, books, bookSaga{w})
	handlers.RegisterFunc(w.transfers, func(_ context.Context, _ *bus.Bus, m notice) error {
		w.note(noticed, m.Transfer)
		return nil
	}, handlers.Named("notice"))
}
