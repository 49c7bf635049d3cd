package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

func (a *app) schedules() *cobra.Command {
	list := func(use, short string) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, ValidArgsFunction: a.completeService, RunE: a.connected(a.listSchedules)}
	}
	cmd := list("schedules [SERVICE...]", "List recurring messages with their last and next time, or fire one")
	cmd.Args = cobra.ArbitraryArgs
	cmd.Long = cmd.Short + `.

Times are in each schedule's own zone. STATUS is one of:
  active   a running process has the schedule
  overdue  it has, but fails to send the message; its log says why
  paused   the service is paused
  stopped  no process of the service runs
  removed  the service runs without the schedule`
	cmd.AddCommand(list("list [SERVICE...]", "List recurring messages"), a.fireSchedule())
	return cmd
}

func (a *app) listSchedules(ctx context.Context, services []string) error {
	schedules, err := a.inspector.Schedules(ctx, services...)
	if err != nil {
		return err
	}
	if len(schedules) == 0 {
		a.note("There is no schedule. A service stores its own when it starts with handlers.Recurring.")
	}
	return a.print(schedules, func(p page) {
		p.row("SERVICE", "SCHEDULE", "SPEC", "AFTER DOWNTIME", "STATUS", "LAST", "NEXT")
		for _, s := range schedules {
			missed := "latest"
			if s.CatchUp {
				missed = "all"
			}
			p.row(s.Service, s.Name, s.Spec, missed, s.Status, zonedStamp(s.Last), zonedStamp(s.Next))
		}
	})
}

func zonedStamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format(time.RFC3339) + " (" + inspect.Relative(t) + ")"
}

func (a *app) fireSchedule() *cobra.Command {
	var dueText string
	var isConfirmed bool
	cmd := &cobra.Command{
		Use: "fire SERVICE SCHEDULE", Short: "Send a schedule's message now, after asking", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeService,
		Long: `Send a schedule's message now, after asking. Its regular times stay as they are.

With --due, the message has the id of the regular one for that time. Within the
retention period, sagas and transactional handlers take it once, however often it
is sent. A plain handler runs each time.

Without --due, the message is for the present second. That is new work each time:
a schedule that bills a month bills it again.

The service makes the message, so one that is stopped or paused does that when it runs
again. The id that is printed is also that of the conversation, for trace.`,
		Example: `  sagabus schedules fire billing invoices --due 2030-01-01T06:00:00+01:00
  sagabus schedules fire reports refresh --yes`,
		RunE: a.connected(func(ctx context.Context, args []string) (err error) {
			due := time.Now()
			if dueText != "" {
				if due, err = envelope.ParseTime(strings.TrimSpace(dueText)); err != nil {
					return inspect.Invalid("--due is %.40q: write a time with its offset, such as 2030-01-01T06:00:00+01:00 or 2030-01-01T05:00:00Z", dueText)
				}
			}
			due = due.Truncate(time.Second)
			s, err := a.inspector.Schedule(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			a.warn(a.risksOfFiring(s, due, dueText != ""))
			if !isConfirmed {
				if err := a.confirm(ctx, fmt.Sprintf("Fire %s of %s for %s?", s.Name, s.Service, due.Format(time.RFC3339)), "fired"); err != nil {
					return err
				}
			}
			id, err := a.controller().FireSchedule(ctx, s.Service, s.Name, due)
			if err != nil {
				return err
			}
			return a.print(map[string]string{"id": id}, func(p page) { p.row(id) })
		}),
	}
	cmd.Flags().StringVar(&dueText, "due", "", "the due time whose message is sent; without it, a new message for now")
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask")
	return cmd
}

// risksOfFiring says how a firing could do the work of a regular tick a second time.
func (a *app) risksOfFiring(s inspect.Schedule, due time.Time, isChosen bool) []string {
	const isNew = "so this is new work, done in addition to every other tick."
	if !isChosen {
		return []string{"There is no --due, " + isNew}
	}
	if spec, err := recurring.ParseSpec(s.Spec); err == nil {
		if next := spec.Next(due.Add(-time.Second)); !next.Equal(due) {
			return []string{fmt.Sprintf("That is not one of the schedule's times, %s The next one after it is %s.", isNew, next.Format(time.RFC3339))}
		}
	}
	if time.Since(due).Abs() >= a.retention {
		return []string{fmt.Sprintf("That time is more than the retention period (%s) away. Nothing will recognise this tick and the regular one as the same, so both take effect.", (*span)(&a.retention))}
	}
	return []string{"Sagas and transactional handlers take the tick of that time once. A plain handler runs for each firing."}
}
