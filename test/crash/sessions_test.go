//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/saga"
)

// sessions sends numbered lines in a session that several orders share: the first from a
// client, one of them twice, and the others from a step.
type sessions struct{}

const instalments = "instalments"

type payOff struct{ N int }

func sessionOf(n int) bus.Option { return bus.InSession(fmt.Sprint("loan", n/50)) }

type loanSaga struct{ *worker }

func (l loanSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m payOff) string { return fmt.Sprint(m.N) }, func(_ context.Context, s *saga.Instance[int], m payOff) (err error) {
		l.work()
		s.Complete()
		for _, text := range []string{"3", "4", "5"} {
			err = errors.Join(err, s.Send(folio{instalments, m.N}.line(text), accounts, sessionOf(m.N)))
		}
		return err
	})
}

func (sessions) serve(w *worker) error {
	saga.Register(w.transfers, "loans", loanSaga{w})
	return nil
}

func (sessions) order(t *teller, n int) {
	for _, text := range []string{"1", "2", "1"} {
		l := folio{instalments, n}.line(text)
		t.send(l, accounts, l.String(), sessionOf(n))
	}
	t.send(payOff{n}, transfers, fmt.Sprint("loan", n))
}

func (sessions) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		if got := a.books[folio{instalments, n}]; !slices.Equal(got, []string{"1", "2", "3", "4", "5"}) {
			a.add(wrongLines, "the session of order %d went %q", n, got)
		}
	}
}
