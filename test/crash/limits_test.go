//go:build linux

package crash

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
)

// limits sends more exports at once than their cap allows.
type limits struct{}

const (
	capPassed defect = "more handlers ran at once than their cap allows"

	exports, exportCap = "exports", 2
)

var ledgers = []string{"a", "b", "c", "d", "e"}

type export line

func (limits) serve(w *worker) error {
	limit := handlers.Limit{Name: exports, Concurrent: exportCap, Rate: 10, Per: time.Second}
	handlers.RegisterFunc(w.transfers, func(ctx context.Context, b *bus.Bus, m export) error {
		const span = 30 * time.Millisecond
		since := time.Now()
		w.work()
		time.Sleep(span)
		until := time.Now()
		// A process that froze has lost its share, and learns that from its context a moment later.
		if sleep(ctx, span) && ctx.Err() == nil && time.Since(since) < w.Lease/4 {
			w.report(event{Kind: heldCap, Since: since, At: until})
		}
		return b.Send(line(m), accounts)
	}, handlers.Limited(limit))
	return nil
}

func (limits) order(t *teller, n int) {
	for _, name := range ledgers {
		t.send(export(folio{exports, n}.line(name)), transfers, fmt.Sprint(exports, n, name))
	}
}

func (limits) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		a.expect(folio{exports, n}, ledgers...)
	}
	runs := a.journal.spansOf(heldCap)
	for _, run := range runs {
		atOnce := 0
		for _, other := range runs {
			if !other.Since.After(run.Since) && other.At.After(run.Since) {
				atOnce++
			}
		}
		if atOnce > exportCap {
			a.add(capPassed, "%d at %s", atOnce, run.Since)
		}
	}
}
