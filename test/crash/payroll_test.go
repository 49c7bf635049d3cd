//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// A payroll forks a plain part and a child for each of its slips. Every step of it leaves a trace.

const payrolls, slips = "payrolls", "slips"

const (
	wrongJoin   defect = "a join's step did not run once, after its replies and with the right counts"
	wrongFamily defect = "a child outlived its aborted parent, or ended after it"
)

type (
	// runPayroll has a deadline if one of its slips is never answered.
	runPayroll struct {
		ID       string
		Slips    []answer
		Deadline time.Duration
	}
	printSlip struct {
		ID     string
		Answer answer
	}
	countStaff struct{}
	paid       struct{}
)

type payrollSaga struct{ work func() }

func (p payrollSaga) Define(d *saga.Definition[[]string]) {
	step := func(s *saga.Instance[[]string], name string) {
		p.work()
		s.Data = append(s.Data, name)
	}
	saga.StartedBy(d, func(m runPayroll) string { return m.ID }, func(_ context.Context, s *saga.Instance[[]string], m runPayroll) (err error) {
		if step(s, "open"); m.Deadline > 0 {
			err = s.SetTimeout(overdue{}, m.Deadline)
		}
		for n, a := range m.Slips {
			err = errors.Join(err, s.Fork("all", printSlip{slipID(m, n), a}, accounts))
		}
		return errors.Join(err, s.Fork("all", countStaff{}, accounts))
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[[]string], _ paid) error {
		step(s, "paid")
		return nil
	})
	saga.OnJoin(d, "all", func(_ context.Context, s *saga.Instance[[]string], j saga.Joined) error {
		step(s, fmt.Sprintf("%d succeeded and %d failed", j.Succeeded, len(j.Failed)))
		s.Complete()
		return nil
	})
	saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[[]string], _ overdue) error {
		s.Abort("no answer in time")
		return nil
	})
}

func slipID(p runPayroll, n int) string { return fmt.Sprint(p.ID, "-", n) }

type slipSaga struct{ work func() }

func (p slipSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m printSlip) string { return m.ID }, func(_ context.Context, s *saga.Instance[int], m printSlip) error {
		switch p.work(); m.Answer {
		case confirm:
			s.Complete()
		case object:
			s.Abort("the payee objects")
		}
		return s.Reply(paid{})
	})
}

func registerPayrolls(transferService, accountService *handlers.HandlersContainer, work func()) {
	saga.Register(transferService, payrolls, payrollSaga{work})
	saga.Register(accountService, slips, slipSaga{work})
	handlers.RegisterFunc(accountService, func(_ context.Context, b *bus.Bus, _ countStaff) error { return b.Reply(paid{}) })
}

// payrollBeside returns the payroll that is ordered together with the nth transfer, if one is.
func payrollBeside(n int) (p runPayroll, isOne bool) {
	p = runPayroll{ID: fmt.Sprint("p", n), Slips: []answer{confirm, object, confirm}}
	if n%12 == 10 { // the deadline races the start of the children
		p.Slips, p.Deadline = []answer{ignore, confirm, ignore}, time.Millisecond+time.Duration(n/12%4)*300*time.Millisecond
	}
	return p, n%6 == 4
}

func (c *campaign) auditPayrolls(f findings) {
	for n := range c.teller.orders {
		p, isOne := payrollBeside(n)
		if !isOne {
			continue
		}
		parent, err := saga.NewReader[[]string](c.direct, transfers, payrolls).Get(c.Context(), p.ID)
		if !errors.Is(err, saga.ErrNotFound) {
			must(c.T, err)
		}
		if p.Deadline > 0 {
			c.auditAbortedPayroll(f, p, parent)
		} else if !slices.Equal(parent.Data, []string{"open", "paid", "paid", "paid", "paid", "3 succeeded and 1 failed"}) {
			f.add(wrongJoin, "%s took the steps %q", p.ID, parent.Data)
		}
	}
}

func (c *campaign) auditAbortedPayroll(f findings, p runPayroll, parent saga.Snapshot[[]string]) {
	if parent.Status != saga.Aborted {
		f.add(unfinished, "the payroll %s is %q", p.ID, parent.Status)
		return
	}
	for n := range p.Slips {
		child, err := saga.NewReader[int](c.direct, accounts, slips).Get(c.Context(), slipID(p, n))
		if errors.Is(err, saga.ErrNotFound) {
			continue // it had not started
		}
		must(c.T, err)
		if child.Status == saga.Running || child.UpdatedAt.After(parent.UpdatedAt) {
			f.add(wrongFamily, "%s is %s since %s", child.Key, child.Status, child.UpdatedAt)
		}
	}
}
