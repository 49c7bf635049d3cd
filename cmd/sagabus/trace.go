package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) trace() *cobra.Command {
	var q inspect.TraceQuery
	var withLogs bool
	cmd := &cobra.Command{
		Use: "trace CORRELATION-ID", Short: "Show every run of a conversation, across services", Args: cobra.ExactArgs(1),
		Long: `Show every run of a conversation, across services, from the history.

A saga's key works in place of the id, and shows that key's steps and what they
caused. Without history, it shows the sagas and failures that carry the id.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			q.CorrelationID, q.Before = args[0], strings.TrimSpace(q.Before)
			t, err := a.findTrace(ctx, q)
			if err != nil {
				return err
			}
			if len(t.Runs) == 0 {
				return a.traceWithoutRuns(ctx, q)
			}
			if t.Older != "" && !a.isJSON {
				defer a.note("There are earlier runs: raise --limit, or pass --cursor %s", t.Older)
			}
			defer a.noteSilent(ctx, t.Pending)
			return a.print(t, func(p page) { p.trace(t, withLogs) })
		}),
	}
	cmd.Flags().BoolVar(&withLogs, "logs", false, "add each run's log lines")
	cmd.Flags().StringVar(&q.Before, "cursor", "", "continue with earlier runs")
	limitFlag(cmd.Flags(), &q.Limit, history.DefaultLimit, "show at most this many runs, the latest")
	return cmd
}

// findTrace prefers a key to a conversation, since an order's id is often both.
func (a *app) findTrace(ctx context.Context, q inspect.TraceQuery) (inspect.Trace, error) {
	if isOn, err := a.inspector.HasHistory(ctx); !isOn {
		return inspect.Trace{}, err
	}
	sagas, err := a.inspector.SagasByKey(ctx, "", "", q.CorrelationID)
	if err != nil {
		return inspect.Trace{}, err
	}
	if len(sagas) > 0 {
		// Of several with one key, the first to start has usually caused the others.
		s := slices.MinFunc(sagas, func(a, b inspect.Saga) int { return a.StartedAt.Compare(b.StartedAt) })
		a.note("Showing the part of the saga %s in %s.", s.Name, s.Service)
		q.Saga, q.CorrelationID = &s, s.CorrelationID
	}
	t, err := a.inspector.Trace(ctx, q)
	if err == nil && len(t.Runs) == 0 && q.Saga != nil && q.Before == "" {
		q.Saga = nil // its own service keeps no history
		return a.inspector.Trace(ctx, q)
	}
	return t, err
}

func (a *app) traceWithoutRuns(ctx context.Context, q inspect.TraceQuery) error {
	if q.Before != "" {
		return inspect.NotFound("there are no runs before the cursor %.60q", q.Before)
	}
	why := fmt.Sprintf("The history has no run of the conversation %.80q: nothing has handled it yet, its services keep no history, or it is too old.", q.CorrelationID)
	isOn, err := a.inspector.HasHistory(ctx)
	if !isOn {
		why = inspect.HistoryOff
	}
	found, findErr := a.inspector.Find(ctx, q.CorrelationID, findLimit, a.progress("Reading"))
	if err = cmp.Or(err, findErr); err != nil || found.IsEmpty() {
		return cmp.Or(err, inspect.NotFound("%s", why))
	}
	a.note("%s", why)
	return a.print(found, func(p page) { p.found(found) })
}

// noteSilent points out the services that are waited for and show no sign of life.
func (a *app) noteSilent(ctx context.Context, pending []inspect.Pending) {
	isChecked := map[string]bool{}
	for _, s := range pending {
		if isChecked[s.To] || time.Now().Before(s.DueAt) || names.IsTemporary(s.To) {
			continue
		}
		isChecked[s.To] = true
		if runs, err := a.inspector.Runs(ctx, s.To, "", 1); err == nil && len(runs) == 0 {
			a.note("The history has no run of %s at all: the name is mistyped, it has not started, or it keeps no history.", s.To)
		}
	}
}

func (p page) trace(t inspect.Trace, withLogs bool) {
	start := t.Runs[0].Start
	p.row("Conversation " + t.CorrelationID + ", from " + stamp(start))
	p.row()
	p.row("AT", "FROM", "TO", "MESSAGE", "TOOK", "OUTCOME")
	for _, r := range t.Runs {
		outcome := string(r.Outcome)
		if r.Attempt > 1 {
			outcome += fmt.Sprintf(" (attempt %d)", r.Attempt)
		}
		if r.Saga.Status != "" {
			outcome += ", saga " + r.Saga.Name + " " + r.Saga.Status
		}
		if r.Error != "" {
			outcome += ": " + inspect.Brief(200, r.Error)
		}
		if r.Fate != "" {
			outcome += " [" + fateOf(r) + "]"
		}
		p.row("+"+inspect.Span(r.Start.Sub(start)), r.Message.Source, r.Service, r.Message.Type, inspect.Span(r.Duration), outcome)
		if withLogs {
			p.logs(r.Logs)
		}
	}
	for _, s := range t.Pending {
		state := "no run recorded yet"
		if !s.DueAt.IsZero() {
			state = "due " + inspect.Relative(s.DueAt)
		}
		p.row("", s.From, s.To, s.Type, "", state)
	}
}

func (p page) logs(lines []history.Line) {
	for _, line := range lines {
		words := []string{"  " + line.Level, line.Text}
		for _, attr := range line.Attrs {
			words = append(words, attr.Key+"="+attr.Value)
		}
		p.row("", "", "", "", "", strings.Join(words, " "))
	}
}
