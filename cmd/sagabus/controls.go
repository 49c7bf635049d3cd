package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/control"
)

func (a *app) controller() *control.Controller { return control.New(seam.Open(a.backend), a.inspector) }

type pauseResult struct {
	Service  string `json:"service"`
	IsPaused bool   `json:"paused"`
}

func (a *app) pause() *cobra.Command {
	return &cobra.Command{
		Use: "pause SERVICE", Short: "Have every process of a service stop taking messages", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeService,
		Long: `Have every process of a service stop taking messages, within 5 seconds.

Running handlers finish, and sends still arrive. The pause holds through restarts,
until "sagabus resume".`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if err := a.controller().Pause(ctx, args[0]); err != nil {
				return err
			}
			service := names.Fold(args[0])
			return a.print(pauseResult{service, true}, func(p page) {
				p.row(fmt.Sprintf("Paused %s. Its processes stop taking messages within 5 seconds, until `sagabus resume %[1]s`.", service))
			})
		}),
	}
}

func (a *app) resume() *cobra.Command {
	return &cobra.Command{
		Use: "resume SERVICE", Short: "End a pause", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeService,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			wasPaused, err := a.controller().Resume(ctx, args[0])
			if err != nil {
				return err
			}
			service := names.Fold(args[0])
			return a.print(pauseResult{service, false}, func(p page) {
				if wasPaused {
					p.row("Resumed " + service + ".")
				} else {
					p.row(service + " is not paused.")
				}
			})
		}),
	}
}

// ask shows what will be touched, and then puts the question.
func (a *app) ask(ctx context.Context, c control.Confirmation, verb string) error {
	for _, detail := range c.Details {
		a.note("%s", detail)
	}
	return a.confirm(ctx, oneLine(c.Question), verb)
}

func (a *app) purge() *cobra.Command {
	var isConfirmed bool
	cmd := &cobra.Command{
		Use: "purge SERVICE", Short: "Delete the messages that wait for a service, after asking", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeService,
		Long: `Delete the messages that wait for a service, and free their blobs.

Sessions are emptied too, and a work queue forgets the jobs. Sagas keep their
timeouts and undo messages. Messages that a process holds stay, so pause the service
first. Azure Storage, Service Bus and RabbitMQ keep the scheduled ones, which cannot
be reached before they are due. It is safe to interrupt, and to run again.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if !isConfirmed {
				question, err := a.controller().AskToPurge(ctx, args[0])
				if err != nil {
					return err
				}
				if err := a.ask(ctx, question, "deleted"); err != nil {
					return err
				}
			}
			purged, err := a.controller().Purge(ctx, args[0], a.progress("Purging"))
			if err != nil && purged.Removed == 0 {
				return err
			}
			return errors.Join(err, a.print(purged, func(p page) { p.row(purged) }))
		}),
	}
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask")
	return cmd
}

func (a *app) sagasAbort() *cobra.Command {
	return a.endSaga(control.Abort, "aborted", "Stop a saga and send its undo messages, after asking",
		"The saga is compensating until its service has heard that the last undo was handled.")
}

func (a *app) sagasTerminate() *cobra.Command {
	return a.endSaga(control.Terminate, "terminated", "End a saga without its undo messages, after asking",
		"This also ends a saga that is stuck compensating, and frees its key for a new run.")
}

func (a *app) sagasErase() *cobra.Command {
	return a.endSaga(control.Erase, "erased", "End a saga and delete all that it stored, after asking",
		"Its data, stored sends, aliases, history and poison messages go. Its key stays for the\nretention period, so that a late copy of its starter does not bring it back.")
}

func (a *app) endSaga(ending control.Ending, done, short, more string) *cobra.Command {
	o := control.Order{Ending: ending}
	var isConfirmed bool
	cmd := &cobra.Command{
		Use: string(ending) + " SERVICE SAGA KEY", Short: short, Args: cobra.ExactArgs(3), ValidArgsFunction: a.completeService,
		Long: short + ".\n\n" + more + "\nThe service need not be running, and a step that is running has no effect.",
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if o.Service, o.Saga, o.Key = args[0], args[1], args[2]; !isConfirmed {
				question, err := a.controller().AskToEnd(ctx, o)
				if err != nil {
					return err
				}
				if err := a.ask(ctx, question, done); err != nil {
					return err
				}
				o.Run = question.Run
			}
			status, err := a.controller().End(ctx, o)
			if err != nil {
				return err
			}
			return a.print(map[string]string{"status": string(status)}, func(p page) { p.row(fmt.Sprintf("The saga is %s.", status)) })
		}),
	}
	if ending != control.Erase {
		cmd.Flags().StringVar(&o.Reason, "reason", "", "why, for those who look at the saga later")
	}
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask")
	return cmd
}
