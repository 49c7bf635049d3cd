package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
)

func (a *app) poisonRetry() *cobra.Command {
	var s selection
	var o repair.Options
	var bodyFile string
	var isConfirmed bool
	cmd := &cobra.Command{
		Use: "retry SERVICE [ID...]", Short: "Send failed messages back to their service", Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeService,
		Long: `Send failed messages back to their service, with fresh attempts. Handlers that
had succeeded are skipped. It is safe to interrupt, and to run again.

It leaves out the messages of sagas that have ended, since nothing would undo what
they do. It asks before it retries one that is older than the retention period.`,
		Example: `  sagabus poison retry payments --error "gateway timeout"

  sagabus poison show payments ID --body > body.json
  sagabus poison retry payments ID --body body.json`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if bodyFile != "" {
				return a.retryEdited(ctx, s, args, bodyFile, o, isConfirmed)
			}
			messages, err := a.pick(ctx, s, args)
			if err != nil {
				return err
			}
			if err := a.confirmRetry(ctx, o, isConfirmed, messages...); err != nil {
				return err
			}
			o.Progress = a.progress("Retrying")
			outcome, err := repair.Retry(ctx, a.inspector, messages, o)
			return a.printRetried(outcome, err, messages...)
		}),
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVar(&s.isAll, "all", false, "every message of the service")
	cmd.Flags().StringVar(&bodyFile, "body", "", `retry one message with the JSON in this file, or "-" for standard input`)
	cmd.Flags().BoolVar(&o.IncludeEnded, "include-ended", false, "also retry the messages of sagas that have ended")
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask about messages that are older than the retention period")
	return cmd
}

func (a *app) retryEdited(ctx context.Context, s selection, args []string, bodyFile string, o repair.Options, isConfirmed bool) error {
	if len(args) != 2 {
		return inspect.Invalid("--body is for one message: pass its id")
	}
	text, err := readText(ctx, bodyFile)
	if err != nil {
		return err
	}
	bodies, err := splitJSON(text)
	if err != nil {
		return err
	}
	if len(bodies) > 1 {
		return inspect.Invalid("the new body is %d JSON values: pass one", len(bodies))
	}
	m, err := a.pickOne(ctx, s, args)
	if err != nil {
		return err
	}
	if err := a.confirmRetry(ctx, o, isConfirmed, m); err != nil {
		return err
	}
	outcome, err := repair.Edit(ctx, a.inspector, m, bodies[0], o)
	return a.printRetried(outcome, err, m)
}

func (a *app) confirmRetry(ctx context.Context, o repair.Options, isConfirmed bool, messages ...inspect.Message) error {
	risks := repair.RisksOf(messages)
	a.warn(risks.OfRetrying(o.IncludeEnded))
	if risks.Stale == 0 || isConfirmed {
		return nil
	}
	a.noteErrors(messages)
	return a.confirm(ctx, fmt.Sprintf("The retention period is %s. Retry anyway?", (*span)(&a.retention)), "retried")
}

func (a *app) noteErrors(messages []inspect.Message) {
	errs := inspect.ErrorsOf(messages)
	for _, e := range errs.Shown {
		a.note("%7d × %s", e.Count, inspect.Shorten(200, e.Text))
	}
	if errs.Others > 0 {
		a.note("%7d with other errors", errs.Others)
	}
}

// printRetried fails if nothing was retried of what was asked for, so that a script notices.
func (a *app) printRetried(o repair.Outcome, err error, messages ...inspect.Message) error {
	cure := "pass --include-ended to retry the messages of ended sagas, or delete them"
	if slices.ContainsFunc(messages, hasUnreadableSaga) {
		cure += "; a saga that cannot be read counts as ended, so if it is encrypted, add its key to SAGABUS_KEYS"
	}
	switch err = errors.Join(err, a.printOutcome("Retried", o)); {
	case o.Ended > 0 && o.Done == 0 && err == nil:
		return errors.New("nothing was retried: " + cure)
	case o.Ended > 0:
		a.note("They stay in the poison queue: %s.", cure)
	}
	return err
}

func hasUnreadableSaga(m inspect.Message) bool {
	return slices.ContainsFunc(m.Sagas, func(l inspect.SagaLink) bool { return l.Status == inspect.Unreadable })
}

func (a *app) printOutcome(verb string, o repair.Outcome) error {
	return a.print(o, func(p page) { p.row(o.Sentence(verb)) })
}

func (a *app) poisonDelete() *cobra.Command {
	var s selection
	var isConfirmed bool
	cmd := &cobra.Command{
		Use: "delete SERVICE [ID...]", Short: "Delete failed messages for good, after asking", Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeService,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			messages, err := a.pick(ctx, s, args)
			if err != nil {
				return err
			}
			a.noteErrors(messages)
			a.warn(repair.RisksOf(messages).OfDeleting())
			if !isConfirmed && len(messages) > 0 {
				if err := a.confirm(ctx, fmt.Sprintf("Delete %s of %s for good?", inspect.Count(len(messages), "poison message"), serviceOf(args[0])), "deleted"); err != nil {
					return err
				}
			}
			outcome, err := repair.Delete(ctx, a.inspector, messages, repair.Options{Progress: a.progress("Deleting from")})
			return errors.Join(err, a.printOutcome("Deleted", outcome))
		}),
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVar(&s.isAll, "all", false, "every message of the service")
	cmd.Flags().BoolVarP(&isConfirmed, "yes", "y", false, "do not ask")
	return cmd
}
