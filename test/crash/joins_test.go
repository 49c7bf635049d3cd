//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// joins runs two payrolls, each of which forks a plain part and a child for each slip. One
// is joined. The other aborts while its children start, and must undo them before itself.
type joins struct{}

const joined, abandoned = "payrolls", "abandoned-payrolls"

type (
	// runPayroll has a deadline if one of its slips is never answered.
	runPayroll struct {
		Folio    folio
		Slips    []answer
		Deadline time.Duration
	}
	printSlip struct {
		Folio  folio
		Name   string
		Answer answer
	}
	countStaff struct{}
	paid       struct{}
	payroll    struct {
		Folio folio
		Steps []string
	}
)

type payrollSaga struct{ *worker }

func (p payrollSaga) Define(d *saga.Definition[payroll]) {
	step := func(s *saga.Instance[payroll], name string) {
		p.work()
		s.Data.Steps = append(s.Data.Steps, name)
	}
	saga.StartedBy(d, func(m runPayroll) string { return fmt.Sprint(m.Folio) }, func(_ context.Context, s *saga.Instance[payroll], m runPayroll) (err error) {
		step(s, "open")
		if s.Data.Folio = m.Folio; m.Deadline > 0 {
			err = errors.Join(s.SetTimeout(overdue{}, m.Deadline), s.Compensate(m.Folio.line("payroll undone"), accounts))
		}
		for i, a := range m.Slips {
			err = errors.Join(err, s.Fork("all", printSlip{m.Folio, fmt.Sprint("slip ", i), a}, accounts))
		}
		return errors.Join(err, s.Fork("all", countStaff{}, accounts))
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[payroll], _ paid) error {
		step(s, "paid")
		return nil
	})
	saga.OnJoin(d, "all", func(_ context.Context, s *saga.Instance[payroll], j saga.Joined) error {
		step(s, fmt.Sprintf("%d succeeded and %d failed", j.Succeeded, len(j.Failed)))
		s.Complete()
		return s.Send(s.Data.Folio.line(strings.Join(s.Data.Steps, ", ")), accounts)
	})
	saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[payroll], _ overdue) error {
		s.Abort("no answer in time")
		return nil
	})
}

type slipSaga struct{ *worker }

func (p slipSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m printSlip) string { return fmt.Sprint(m.Folio, m.Name) }, func(_ context.Context, s *saga.Instance[int], m printSlip) (err error) {
		switch p.work(); m.Answer {
		case confirm:
			s.Complete()
		case object:
			s.Abort("the payee objects")
		case ignore:
			err = errors.Join(s.Send(m.Folio.line(m.Name), accounts), s.Compensate(m.Folio.line(m.Name+" undone"), accounts))
		}
		return errors.Join(err, s.Reply(paid{}))
	})
}

func (joins) serve(w *worker) error {
	saga.Register(w.transfers, "payrolls", payrollSaga{w})
	saga.Register(w.accounts, "slips", slipSaga{w})
	handlers.RegisterFunc(w.accounts, func(_ context.Context, b *bus.Bus, _ countStaff) error { return b.Reply(paid{}) })
	return nil
}

func (joins) order(t *teller, n int) {
	for _, p := range []runPayroll{
		{folio{joined, n}, []answer{confirm, object, confirm}, 0},
		{folio{abandoned, n}, []answer{ignore, confirm, ignore}, time.Millisecond + time.Duration(n%7)*150*time.Millisecond},
	} {
		t.send(p, transfers, fmt.Sprint(p.Folio))
	}
}

func (joins) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		a.expect(folio{joined, n}, "open, paid, paid, paid, paid, 3 succeeded and 1 failed")

		got, want := a.books[folio{abandoned, n}], []string{"payroll undone"}
		for _, slip := range []string{"slip 0", "slip 2"} {
			if slices.Contains(got, slip) { // or else it never started
				want = append(want, slip, slip+" undone")
			}
			if slices.Index(got, slip+" undone") > slices.Index(got, "payroll undone") {
				a.add(wrongLines, "%s of payroll %d outlived its parent: %q", slip, n, got)
			}
		}
		a.expect(folio{abandoned, n}, want...)
	}
}
