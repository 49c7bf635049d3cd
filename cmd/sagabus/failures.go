package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) retrying() *cobra.Command {
	var s inspect.Selector
	var some int
	cmd := &cobra.Command{
		Use: "retrying [SERVICE...]", Short: "Show the messages that are failing and will be tried again", ValidArgsFunction: a.completeService,
		Long: `Show the messages that are failing and will be tried again: for each service and
cause, how many, since when, the next attempt and the last error.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if err := a.inspector.Backend().NeedStore(); err != nil {
				return fmt.Errorf("retries are recorded in the store: %w", err)
			}
			s.Services = args
			groups, err := a.inspector.Retrying(ctx, s, some)
			if err != nil {
				return err
			}
			if len(groups) == 0 && !a.isJSON {
				a.note("No message is being retried.")
				return nil
			}
			return a.print(groups, func(p page) {
				p.row("CAUSE", "COUNT", "SERVICE", "TYPE", "SINCE", "NEXT ATTEMPT", "LAST ERROR")
				for _, g := range groups {
					p.row(g.Cause, g.Count, g.Service, g.Type, inspect.Relative(g.Since), inspect.Due(g.NextAttempt), inspect.Brief(120, g.LastError))
				}
				for _, g := range groups {
					p.failures(g.Messages)
				}
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&s.Cause, "cause", "", "only those of this cause")
	flags.StringVar(&s.SagaKey, "saga", "", "only those for the saga with this key, or that it caused")
	flags.StringVar(&s.CorrelationID, "conversation", "", "only those with this correlation id")
	limitFlag(flags, &some, 0, "also list this many messages of each cause")
	return cmd
}

// findLimit bounds what a search reads of each poison queue.
const findLimit = 10_000

func (a *app) find() *cobra.Command {
	return &cobra.Command{
		Use: "find TEXT", Short: "Find the sagas and failures with a key, an id or a text", Args: cobra.ExactArgs(1),
		Long: `Find the sagas and failures with a saga's key, a conversation's id or a message's id.
Any other text is looked for in the sagas' keys and in the poison messages.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			text := strings.TrimSpace(args[0])
			found, err := a.inspector.Find(ctx, text, findLimit, a.progress("Reading"))
			if found.Unseen > 0 {
				a.note("Warning: %s not searched; `sagabus poison list --text` reads them all.", inspect.Count(found.Unseen, "poison message"))
			}
			if err != nil || found.IsEmpty() {
				return cmp.Or(err, inspect.NotFound("no saga, conversation or failure has %.80q", text))
			}
			if found.HasRuns {
				defer a.note("The history has this conversation: see `sagabus trace`.")
			}
			return a.print(found, func(p page) { p.found(found) })
		}),
	}
}

// noSaga tells why a key has no saga, if its starter has failed.
func (a *app) noSaga(ctx context.Context, s inspect.Selector) error {
	failed, err := a.inspector.Failures(ctx, s)
	if err != nil || len(failed) == 0 {
		return cmp.Or(err, inspect.NotFound("no saga has the key %.80q: it has not started, or it ended before the retention period; `sagabus find` searches", s.SagaKey))
	}
	f := failed[0]
	return inspect.NotFound("no saga has the key %.80q, but %s; see `%s`", s.SagaKey, oneLine(inspect.Brief(400, f.Summary())), commandFor(f))
}

func commandFor(f inspect.Failure) string {
	if f.IsPoisoned() {
		return "sagabus poison show " + f.Service + " " + f.ID
	}
	return "sagabus retrying " + f.Service
}

func (p page) found(f inspect.Found) {
	if len(f.Sagas) > 0 {
		p.sagaTable(f.Sagas)
	}
	all := f.Retrying
	for _, m := range f.Poison {
		all = append(all, m.AsFailure())
	}
	p.failures(all)
}

func (p page) failures(all []inspect.Failure) {
	if len(all) == 0 {
		return
	}
	p.row()
	p.row("FAILURE", "SERVICE", "ID", "TYPE", "SAGA", "SINCE", "ERROR")
	for _, f := range all {
		state := "poisoned"
		if !f.IsPoisoned() {
			state = fmt.Sprintf("attempt %d %s", f.Attempts+1, inspect.Due(f.NextAttempt))
		}
		p.row(state, f.Service, f.ID, f.Type, sagaCell(f.Sagas), inspect.Relative(f.Since), inspect.Brief(200, f.Error))
	}
}

func sagaCell(links []inspect.SagaLink) string {
	if len(links) == 0 {
		return "-"
	}
	return links[0].Label()
}

func sagaLine(l inspect.SagaLink) string {
	return strings.TrimSuffix(fmt.Sprintf("%s in %s, %s", l.Label(), l.Service, l.Status), ", ")
}

func outcomeOf(r inspect.Run) string {
	if r.Fate == "" {
		return string(r.Outcome)
	}
	return string(r.Outcome) + ", " + fateOf(r)
}

func fateOf(r inspect.Run) string {
	if r.Fate == inspect.InPoisonQueue {
		return string(r.Fate) + " as " + r.Message.ID
	}
	return string(r.Fate)
}
