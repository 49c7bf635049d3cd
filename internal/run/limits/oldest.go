package limits

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
)

// lookLasts keeps many messages that ask at once from each reading all keys of a limit.
const lookLasts = time.Second

type look struct{ at, oldest instant }

// OldestWaiting returns when the oldest message that waits for one of the limits was due,
// or zero if none waits.
func (g *Gate) OldestWaiting(ctx context.Context, of []Limit) (time.Time, error) {
	var oldest instant
	for _, l := range of {
		g.mu.Lock()
		last := g.looks[l.Name]
		g.mu.Unlock()
		if now := instantOf(time.Now()); now.sub(last.at) >= lookLasts {
			last = look{at: now}
			from, to := ledger.Under(ledger.LimitState, ledger.Escape(l.Name))
			for row, err := range ledger.Scan(ctx, ledger.All(g.Backend, g.Service), from, to, ledger.PageSize) {
				var s state
				if err == nil {
					err = row.Decode(&s)
				}
				if err != nil {
					return time.Time{}, err
				}
				last.oldest = last.oldest.orEarlier(s.oldestWaiting(now))
			}
			g.mu.Lock()
			g.looks[l.Name] = last
			g.mu.Unlock()
		}
		oldest = oldest.orEarlier(last.oldest)
	}
	if oldest == 0 {
		return time.Time{}, nil
	}
	return oldest.time(), nil
}

// oldestWaiting covers the line, the way back from it, and the processes.
func (s *state) oldestWaiting(now instant) instant {
	oldest := s.summary().Oldest
	for _, c := range s.Calls {
		if now < c.Until {
			oldest = oldest.orEarlier(c.Oldest)
		}
	}
	for _, h := range s.Holders {
		if now < h.Until {
			oldest = oldest.orEarlier(h.Since)
		}
	}
	return oldest
}
