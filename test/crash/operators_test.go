//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/saga"
)

// operators sends a large claim whose step fails until an operator has approved it. The operator
// finds it in the poison queue and retries it, and then aborts the saga that it started.
type operators struct {
	// desk lets one operator at a time read the poison queue, since each hides it from the others.
	desk sync.Mutex
}

const claims = "claims"

type claim struct {
	N    int
	Memo string
}

func approval(folder, claimID string) string { return filepath.Join(folder, claimID) }

func claimID(n int) string { return fmt.Sprint("claim", n) }

type claimSaga struct{ *worker }

func (c claimSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m claim) string { return claimID(m.N) }, func(_ context.Context, s *saga.Instance[int], m claim) error {
		c.work()
		if _, err := os.Stat(approval(c.Folder, s.Key())); err != nil {
			return errors.New(declined)
		}
		f := folio{claims, m.N}
		return errors.Join(s.Send(f.line(heard(claims, m.Memo)), accounts), s.Compensate(f.line("withdrawn"), accounts))
	})
}

func (*operators) serve(w *worker) error {
	saga.Register(w.transfers, claims, claimSaga{w})
	return nil
}

func (o *operators) order(t *teller, n int) {
	t.send(claim{n, large}, transfers, claimID(n))
	ops, granted := admin.New(t.direct), folio{claims, n}.line(heard(claims, large))
	t.require("a retried claim to be granted", func() bool {
		if time.Sleep(500 * time.Millisecond); t.journal.has(lineArrived, granted.String()) {
			return true
		}
		if o.desk.TryLock() {
			defer o.desk.Unlock()
			if mendPoison(t, ops) != nil {
				t.journal.add(callFailed)
			}
		}
		return false
	})
	t.insist("an abort", func(ctx context.Context) error {
		return ops.AbortSaga(ctx, transfers, claims, claimID(n), secret)
	})
	t.journal.add(abortedByHand)
}

// mendPoison approves and retries the claims, and deletes the declined requests.
func mendPoison(t *teller, ops *admin.Client) error {
	list, err := ops.ListPoison(t.Context(), admin.PoisonQuery{Service: transfers, Error: declined})
	var toRetry, toDelete []admin.PoisonMessage
	for _, m := range list.Messages {
		switch {
		case m.Type != "crash.claim":
			toDelete = append(toDelete, m)
		case t.journal.has(retriedByHand, m.ID): // a copy
			toDelete = append(toDelete, m)
		default:
			err = errors.Join(err, os.WriteFile(approval(t.folder, m.ID), nil, 0o600))
			toRetry = append(toRetry, m)
		}
	}
	if err != nil || len(toRetry) == 0 {
		return err
	}
	if _, err := ops.RetryPoison(t.Context(), toRetry, admin.Force()); err != nil {
		return err
	}
	for _, m := range toRetry {
		t.journal.record(event{Kind: retriedByHand, Subject: m.ID, At: time.Now()})
	}
	_, err = ops.DeletePoison(t.Context(), toDelete)
	return err
}

func (*operators) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		a.expect(folio{claims, n}, heard(claims, large), "withdrawn")
	}
}
