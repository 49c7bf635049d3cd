package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) poison() *cobra.Command {
	return group("poison", "List, show, retry and delete failed messages", a.poisonList(), a.poisonShow(), a.poisonRetry(), a.poisonDelete())
}

// selection is the arguments SERVICE [ID...] and the flags that narrow them.
type selection struct {
	inspect.Selector
	isAll bool
}

func (s *selection) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.Error, "error", "", "only those whose error has this text")
	flags.StringVar(&s.Type, "type", "", "only those whose type has this text")
	flags.StringVar(&s.Cause, "cause", "", "only those of this cause, from list --causes")
	flags.StringVar(&s.CorrelationID, "conversation", "", "only those with this correlation id")
	flags.StringVar(&s.SagaKey, "saga", "", "only those for the saga with this key, or that it caused")
	flags.StringVar(&s.Text, "text", "", "only those with this text in their error, type, id, key or body")
}

// pick returns what a command is to act on, and refuses to guess.
func (a *app) pick(ctx context.Context, s selection, args []string) ([]inspect.Message, error) {
	s.Services, s.IDs = []string{serviceOf(args[0])}, args[1:]
	switch isNarrowed := len(s.IDs) > 0 || strings.TrimSpace(s.Error+s.Type+s.Cause+s.CorrelationID+s.SagaKey+s.Text) != ""; {
	case !isNarrowed && !s.isAll:
		return nil, inspect.Invalid("say which messages: pass their ids, --error, --type, --text, --cause, --saga, --conversation or --all")
	case isNarrowed && s.isAll:
		return nil, inspect.Invalid("--all means every message: pass it alone, or leave it out")
	}
	listing, err := a.list(ctx, s.Selector)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	for _, m := range listing.Messages {
		found[m.ID], found[m.Ref] = true, true
	}
	for _, id := range s.IDs {
		if !found[id] {
			return nil, inspect.NotFound("%s has no poison message %.80q; see `sagabus poison list %[1]s`", s.Services[0], id)
		}
	}
	if len(listing.Messages) == 0 && !s.isAll {
		return nil, inspect.NotFound("no poison message of %s matches; see `sagabus poison list %[1]s`", s.Services[0])
	}
	return listing.Messages, a.inspector.FollowSagas(ctx, listing.Messages)
}

// serviceOf also takes the poison queue's name for its service's.
func serviceOf(name string) string { return strings.TrimSuffix(names.Fold(name), names.PoisonSuffix) }

// argumentFor returns the SERVICE that reaches a message. What a poison container
// failed on is in that container's queue, and not in its service's.
func argumentFor(service, queue string) string {
	if names.IsPoison(serviceOf(queue)) {
		return queue
	}
	return service
}

func (a *app) list(ctx context.Context, s inspect.Selector) (inspect.Listing, error) {
	listing, err := a.inspector.Poison(ctx, s, a.progress("Reading"))
	if err == nil && listing.Unseen > 0 {
		a.note("Warning: %s not read: past --limit, or leased by someone else.", inspect.Count(listing.Unseen, "message"))
	}
	if err == nil && listing.Unrecorded > 0 {
		a.note("Warning: %s without a record, such as those of an older build, not read. --thorough reads them.", inspect.Count(listing.Unrecorded, "message"))
	}
	return listing, err
}

func (a *app) poisonList() *cobra.Command {
	var s selection
	var byCause, isThorough bool
	cmd := &cobra.Command{
		Use: "list [SERVICE...]", Short: "List failed messages, the latest first", ValidArgsFunction: a.completeService,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			for _, name := range args {
				s.Services = append(s.Services, serviceOf(name))
			}
			s.IsQuick = !isThorough && s.ReadLimit == 0
			listing, err := a.list(ctx, s.Selector)
			switch {
			case err != nil:
				return err
			case len(listing.Messages) == 0 && !a.isJSON:
				if a.note("No poison messages were found."); len(args) == 0 && !a.inspector.ListsQueues() {
					a.noteNoServices()
				}
				return nil
			case byCause:
				return a.printCauses(listing.Causes())
			}
			return a.print(listing.Messages, func(p page) {
				p.row("SERVICE", "ID", "TYPE", "SAGA", "FAILED", "ERROR")
				for _, m := range listing.Messages {
					p.row(argumentFor(m.Service, m.Queue), m.ID, m.Type, sagaCell(m.Sagas), inspect.Relative(m.Failure.Time), inspect.Brief(120, m.Failure.Error))
				}
			})
		}),
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVar(&byCause, "causes", false, "group the messages by their cause")
	cmd.Flags().BoolVar(&isThorough, "thorough", false, "with --saga or --conversation, also read a long queue for messages that have no record")
	limitFlag(cmd.Flags(), &s.ReadLimit, 0, "read at most this many from each queue (default all)")
	return cmd
}

func (a *app) printCauses(causes []inspect.Cause) error {
	return a.print(causes, func(p page) {
		p.row("CAUSE", "COUNT", "SERVICE", "TYPE", "LATEST", "LATEST ERROR")
		for _, c := range causes {
			p.row(c.ID, c.Count, argumentFor(c.Service, c.Queue), c.Type, inspect.Relative(c.Last), inspect.Brief(120, c.Example))
		}
	})
}

func (a *app) poisonShow() *cobra.Command {
	var onlyBody bool
	cmd := &cobra.Command{
		Use: "show SERVICE ID", Short: "Show a failed message with its error and body", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeService,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			m, err := a.pickOne(ctx, selection{}, args)
			if err != nil {
				return err
			}
			detail, err := a.inspector.Open(ctx, m)
			switch {
			case err != nil:
				return err
			case !onlyBody:
				return a.print(detail, func(p page) { p.message(detail) })
			case detail.BodyError != "":
				return errors.New(detail.BodyError)
			case isTerminal(os.Stdout):
				_, err = fmt.Println(inert(string(detail.Body())))
			default:
				_, err = os.Stdout.Write(detail.Body())
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&onlyBody, "body", false, "print only the body; into a file or a pipe, byte for byte")
	return cmd
}

func (a *app) pickOne(ctx context.Context, s selection, args []string) (inspect.Message, error) {
	messages, err := a.pick(ctx, s, args)
	if err != nil {
		return inspect.Message{}, err
	}
	var refs []string
	for _, m := range messages {
		refs = append(refs, m.Ref)
	}
	if refs = slices.Compact(refs); len(refs) != 1 {
		return inspect.Message{}, inspect.Invalid("%d messages match: pass one of these refs as the id: %s", len(refs), inspect.Shorten(339, strings.Join(refs, " ")))
	}
	return messages[0], nil
}
