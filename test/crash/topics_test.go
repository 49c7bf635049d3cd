//go:build linux

package crash

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// topics has a step publish a small and a large event. One subscriber takes both, and the
// other has a rule that lets only the small one through. They are plain handlers, whose
// repeats send the same ids, so each of their lines is booked once.
type topics struct{}

const rates = "rates"

type (
	announce    struct{ N int }
	rateChanged struct {
		N    int
		Memo string
	}
)

type announceSaga struct{ *worker }

func (a announceSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m announce) string { return fmt.Sprint(m.N) }, func(_ context.Context, s *saga.Instance[int], m announce) error {
		a.work()
		s.Complete()
		if err := s.Publish(rateChanged{m.N, large}, rates, bus.WithHeader("size", "large")); err != nil {
			return err
		}
		return s.Publish(rateChanged{m.N, secret}, rates, bus.WithHeader("size", "small"))
	})
}

func (topics) serve(w *worker) error {
	saga.Register(w.transfers, "announcements", announceSaga{w})
	w.transfers.Subscribe(rates)
	w.accounts.Subscribe(rates, handlers.Where("size = 'small'"))
	for name, service := range map[string]*handlers.HandlersContainer{transfers: w.transfers, accounts: w.accounts} {
		handlers.RegisterFunc(service, func(_ context.Context, b *bus.Bus, m rateChanged) error {
			w.work()
			return b.Send(folio{rates, m.N}.line(heard(name, m.Memo)), accounts)
		}, handlers.Named("hear"))
	}
	return nil
}

func heard(service, memo string) string { return fmt.Sprint(service, " heard ", checksum(memo)) }

func (topics) order(t *teller, n int) { t.send(announce{n}, transfers, fmt.Sprint("announce", n)) }

func (topics) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		a.expect(folio{rates, n}, heard(transfers, large), heard(transfers, secret), heard(accounts, secret))
	}
}
