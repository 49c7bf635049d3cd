//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/saga"
)

// groups has three sagas join a group, which then gets two dividends. A member ends with
// its second, so one that takes a dividend twice misses the other.
type groups struct{}

const funds = "funds"

var members, dividends = []string{"ann", "bob", "cy"}, []string{"spring", "autumn"}

type (
	enrol struct {
		N      int
		Member string
	}
	dividend struct {
		N      int
		Season string
	}
	membership struct {
		Member    string
		Dividends int
	}
)

type memberSaga struct{ *worker }

func (g memberSaga) Define(d *saga.Definition[membership]) {
	saga.StartedBy(d, func(m enrol) string { return fmt.Sprint(m.Member, m.N) }, func(_ context.Context, s *saga.Instance[membership], m enrol) error {
		g.work()
		s.Data.Member = m.Member
		return errors.Join(s.JoinGroup(fmt.Sprint(m.N)), s.Send(folio{funds, m.N}.line(m.Member), accounts))
	})
	saga.OnGroup(d, func(m dividend) string { return fmt.Sprint(m.N) }, func(_ context.Context, s *saga.Instance[membership], m dividend) error {
		g.work()
		if s.Data.Dividends++; s.Data.Dividends == len(dividends) {
			s.Complete()
		}
		return s.Send(folio{funds, m.N}.line(s.Data.Member+" in "+m.Season), accounts)
	})
}

func (groups) serve(w *worker) error {
	saga.Register(w.transfers, "members", memberSaga{w})
	return nil
}

func (groups) order(t *teller, n int) {
	for _, member := range members {
		t.send(enrol{n, member}, transfers, fmt.Sprint(member, n))
	}
	t.awaitLines(folio{funds, n}, members...)
	for _, season := range dividends {
		t.send(dividend{n, season}, transfers, fmt.Sprint(season, n))
	}
}

func (groups) audit(a *audit, ordered []int) {
	var want []string
	for _, member := range members {
		want = append(want, member)
		for _, season := range dividends {
			want = append(want, member+" in "+season)
		}
	}
	for _, n := range ordered {
		a.expect(folio{funds, n}, want...)
	}
}
