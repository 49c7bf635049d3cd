package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) sagas() *cobra.Command {
	return group("sagas", "List, show, end and erase saga instances", a.sagasList(), a.sagasShow(), a.sagasParts(), a.sagasAbort(), a.sagasTerminate(), a.sagasErase())
}

func (a *app) sagasList() *cobra.Command {
	var q inspect.SagaQuery
	var since time.Duration
	cmd := &cobra.Command{
		Use: "list [SERVICE [SAGA]]", Short: "List instances, the latest started first", Args: cobra.MaximumNArgs(2), ValidArgsFunction: a.completeService,
		Long: `List instances, the latest started first.

An instance is stuck if one of its messages is poisoned or has been failing for
--stuck-after, if a timeout is overdue by that long, or if it has stood still that
long with no timeout pending.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			args = append(args, "", "")
			if q.Service, q.Name = args[0], args[1]; since > 0 {
				q.Since = time.Now().Add(-since)
			}
			found, err := a.inspector.Sagas(ctx, q)
			if err != nil {
				return err
			}
			if len(found.Sagas) == 0 {
				if err := a.checkService(ctx, q.Service); err != nil {
					return err
				}
			}
			if len(found.Sagas) == 0 && !a.isJSON {
				a.note("No saga instances were found.")
				return nil
			}
			if found.Next != "" && !a.isJSON {
				defer a.note("There are more: raise --limit, or pass --cursor %s", found.Next)
			}
			return a.print(found, func(p page) { p.sagaTable(found.Sagas) })
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&q.Key, "key", "", "only those whose key has this text")
	flags.StringVar(&q.CorrelationID, "conversation", "", "only those that the conversation with this id started")
	flags.StringVar(&q.Status, "status", "", "running, compensating, completed, aborted or terminated")
	flags.BoolVar(&q.OnlyStuck, "stuck", false, "only stuck ones")
	spanFlag(flags, &q.StuckAfter, "stuck-after", inspect.DefaultStuckAfter, "how long counts as stuck")
	spanFlag(flags, &since, "since", 0, "only those started within this long")
	flags.StringVar(&q.Cursor, "cursor", "", "continue a listing")
	limitFlag(flags, &q.Limit, 50, "show at most this many")
	return cmd
}

// checkService tells a mistyped service from one that has no sagas.
func (a *app) checkService(ctx context.Context, service string) error {
	if service != "" {
		if _, err := a.inspector.Services(ctx, service); errors.Is(err, inspect.ErrNotFound) {
			return inspect.NotFound("there is no service %q: `sagabus queues` lists them", service)
		}
	}
	return nil
}

func (p page) sagaTable(sagas []inspect.Saga) {
	p.row("SERVICE", "SAGA", "KEY", "STATUS", "STARTED", "LAST STEP", "NOTE")
	for _, s := range sagas {
		note := s.Reason
		if s.Stuck != "" {
			note = "stuck: " + s.Stuck
		} else if f := s.Blocker(); f != nil {
			note = f.Summary()
		} else if waiting := s.Waiting(); waiting != "" {
			note = waiting
		} else if len(s.Timeouts) > 0 {
			note = s.Timeouts[0].Type + " " + inspect.Relative(s.Timeouts[0].Due)
		}
		p.row(s.Service, s.Name, s.Key, s.Status, inspect.Relative(s.StartedAt), inspect.Relative(s.UpdatedAt), inspect.Brief(120, note))
	}
}

func (a *app) sagasShow() *cobra.Command {
	type shown struct {
		inspect.Saga
		Timeline []inspect.Step `json:"timeline"`
	}
	return &cobra.Command{
		Use: "show [SERVICE [SAGA]] KEY", Short: "Show the instances with a key: data, timeouts, joins, failures and timeline", Args: cobra.RangeArgs(1, 3),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			var scope [2]string
			key := args[copy(scope[:], args[:len(args)-1])]
			found, err := a.inspector.SagasByKey(ctx, scope[0], scope[1], key)
			if err != nil {
				return err
			}
			if len(found) == 0 {
				if err := a.checkService(ctx, scope[0]); err != nil {
					return err
				}
				return a.noSaga(ctx, inspect.Selector{SagaService: scope[0], SagaName: scope[1], SagaKey: key})
			}
			all := make([]shown, len(found))
			for i, s := range found {
				if all[i].Saga, err = a.inspector.WithFamily(ctx, s); err != nil {
					return err
				}
				if all[i].Timeline, err = a.inspector.Timeline(ctx, s); err != nil {
					return err
				}
			}
			return a.print(all, func(p page) {
				for i, s := range all {
					if i > 0 {
						p.row()
					}
					p.saga(s.Saga)
					p.firstParts(s.Joins)
					p.failures(s.Failures)
					p.timeline(s.Service, s.Timeline)
				}
			})
		}),
	}
}

func (p page) saga(s inspect.Saga) {
	p.field("Saga", s.Name+" in "+s.Service)
	p.field("Key", s.Key)
	p.field("Status", string(s.Status))
	p.field("Reason", s.Reason)
	p.field("Stuck", s.Stuck)
	p.field("Started", stamp(s.StartedAt))
	p.field("Last step", stamp(s.UpdatedAt))
	p.field("Conversation", s.CorrelationID)
	for _, t := range s.Timeouts {
		p.field("Timeout", strings.TrimSpace(t.Type+" "+t.Name)+" at "+stamp(t.Due))
	}
	p.family(s.Family)
	p.field("Data", inspect.Indent(s.Data))
}

func (p page) timeline(service string, steps []inspect.Step) {
	if len(steps) == 0 {
		p.field("Timeline", "none recorded; handlers.WithHistory() turns it on")
		return
	}
	p.row()
	p.row("TIME", "MESSAGE", "OUTCOME", "CHANGES")
	for _, step := range steps {
		var changes []string
		for _, c := range step.Changes {
			changes = append(changes, fmt.Sprintf("%s=%s", c.Path, inspect.Shorten(60, cmp.Or(c.After, "(gone)"))))
		}
		message := step.Message.Type
		if step.Service != service {
			message += " in " + step.Service
		}
		p.row(step.Start.UTC().Format(time.RFC3339), message, outcomeOf(step.Run), inspect.Brief(200, cmp.Or(step.Error, strings.Join(changes, " "))))
	}
}
