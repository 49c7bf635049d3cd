// Command billing is the monthly run of docs/sagas.md. It starts an invoice saga for
// each of 500 customers, and prints a report when all have ended. Afterwards,
// `sagabus dashboard` shows the run and leads to its invoices.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	BillMonth struct {
		Month     string
		Customers []int
	}
	Bill struct {
		Month    string
		Customer int
	}
	Charge  Bill
	Billed  struct{ Cents int }
	Overdue struct{}
	Report  struct {
		Invoices, Cents int
		Problems        []string
	}
)

type MonthlyRun struct{}

func (r MonthlyRun) Define(d *saga.Definition[Report]) {
	saga.StartedBy(d, func(m BillMonth) string { return m.Month }, r.start)
	saga.OnReply(d, r.billed)
	saga.OnJoin(d, "invoices", r.finish)
	saga.OnTimeout(d, r.giveUp)
}

func (MonthlyRun) start(_ context.Context, s *saga.Instance[Report], m BillMonth) error {
	for _, customer := range m.Customers {
		if err := s.Fork("invoices", Bill{m.Month, customer}, "invoices"); err != nil {
			return err
		}
	}
	return errors.Join(s.OpenJoin("invoices"), s.SetTimeout(Overdue{}, 6*time.Hour))
}

func (MonthlyRun) billed(_ context.Context, s *saga.Instance[Report], m Billed) error {
	s.Data.Cents += m.Cents
	return nil
}

func (MonthlyRun) finish(_ context.Context, s *saga.Instance[Report], j saga.Joined) error {
	s.Data.Invoices = j.Succeeded
	for _, part := range j.Failed {
		s.Data.Problems = append(s.Data.Problems, part.Error)
	}
	s.Complete()
	return s.ReplyToOriginator(s.Data)
}

func (MonthlyRun) giveUp(_ context.Context, s *saga.Instance[Report], _ Overdue) error {
	s.Abort("not billed in six hours")
	return nil
}

// Invoice needs to know nothing of the monthly run. It has a join of its own, of one part.
type Invoice struct{}

func (Invoice) Define(d *saga.Definition[Bill]) {
	saga.StartedBy(d, func(m Bill) string { return fmt.Sprint(m.Month, "-", m.Customer) }, func(_ context.Context, s *saga.Instance[Bill], m Bill) error {
		s.Data = m
		return s.Fork("charge", Charge(m), "cards")
	})
	saga.OnJoin(d, "charge", func(_ context.Context, s *saga.Instance[Bill], j saga.Joined) error {
		if len(j.Failed) > 0 {
			s.Abort(j.Failed[0].Error)
			return nil
		}
		s.Complete()
		return s.ReplyToOriginator(Billed{Cents: 990})
	})
}

func charge(_ context.Context, _ *bus.Bus, m Charge) error {
	if m.Customer%200 == 0 {
		return bus.Permanent(fmt.Errorf("the card of customer %d has expired", m.Customer))
	}
	return nil
}

func services(opts ...handlers.Option) []*handlers.HandlersContainer {
	billing, invoices, cards := handlers.NewContainer("billing", opts...), handlers.NewContainer("invoices", opts...), handlers.NewContainer("cards", opts...)
	saga.Register(billing, "month", MonthlyRun{})
	saga.Register(invoices, "invoice", Invoice{})
	handlers.RegisterFunc(cards, charge)
	return []*handlers.HandlersContainer{billing, invoices, cards}
}

func run(ctx context.Context) (err error) {
	b, err := backend.FromEnv(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	for _, c := range services(handlers.WithBackend(b)) {
		if err := c.Start(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.Stop(ctx)) }()
	}
	month := BillMonth{Month: time.Now().Format("2006-01")}
	for customer := range 500 {
		month.Customers = append(month.Customers, customer+1)
	}
	client := sendonly.New(b)
	defer client.Close()
	report, err := sendonly.Request[Report](ctx, client, month, "billing")
	if err != nil {
		return err
	}
	fmt.Printf("%d invoices for %d cents\n", report.Invoices, report.Cents)
	for _, problem := range report.Problems {
		fmt.Println(problem)
	}
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
