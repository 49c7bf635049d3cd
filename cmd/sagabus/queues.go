package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) queues() *cobra.Command {
	return &cobra.Command{
		Use: "queues [SERVICE...]", Short: "Count each service's messages", ValidArgsFunction: a.completeService,
		Long: `Count each service's messages.

Of MESSAGES, DUE wait for a process, SCHEDULED wait for their time or their next
attempt, and the rest are being handled. OLDEST DUE is how long the first has
waited, and LONGEST RUNNING how long a slow handler has run. A "-" means that the
back end does not tell. RabbitMQ counts only the due ones in MESSAGES.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			services, err := a.inspector.Services(ctx, args...)
			if err != nil {
				return err
			}
			if len(services) == 0 {
				a.noteNoServices()
			}
			return a.print(services, func(p page) {
				p.row("SERVICE", "MESSAGES", "DUE", "SCHEDULED", "OLDEST DUE", "LONGEST RUNNING", "POISON", "POISON QUEUE", "NOTE")
				for _, s := range services {
					var note string
					if s.IsPaused() {
						note = "paused since " + stamp(s.PausedSince)
					} else if s.IsUnread {
						note = inspect.NeverRead
					} else if s.Retrying > 0 {
						note = inspect.Count(s.Retrying, "message") + " being retried"
					}
					p.row(s.Name, s.Messages, inspect.Told(s.Due), inspect.Told(s.Scheduled), s.OldestDue, s.LongestRunning, s.Poison, s.PoisonQueue, note)
				}
			})
		}),
	}
}

func (a *app) noteNoServices() {
	if a.inspector.ListsQueues() {
		a.note("No service has a queue here. Check --url and --prefix.")
	} else {
		a.note("This transport cannot list its queues. Name the services, or pass the --store that they use.")
	}
}

func (a *app) peek() *cobra.Command {
	var most int
	cmd := &cobra.Command{
		Use: "peek QUEUE", Short: "Show the messages at the head of a queue", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeService,
		Long: `Show the messages at the head of a queue, and leave them there.

Delayed messages and those being handled are not shown. Storage Queues show 32 at
most. RabbitMQ cannot peek, so there the messages are taken and put at the back.`,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			messages, err := a.inspector.Peek(ctx, args[0], most)
			if err != nil {
				return err
			}
			if len(messages) == 0 {
				a.note("No message is ready in this queue.")
			}
			return a.print(messages, func(p page) {
				if len(messages) > 0 {
					p.row("ID", "TYPE", "SOURCE", "SENT", "BODY")
				}
				for _, m := range messages {
					p.row(m.ID, m.Type, m.Source, inspect.Relative(m.SentAt), inspect.Shorten(100, m.BodyError+string(m.Body())))
				}
			})
		}),
	}
	limitFlag(cmd.Flags(), &most, 10, "show at most this many")
	return cmd
}

func (p page) message(m inspect.Detail) {
	p.field("Id", m.ID)
	p.field("Ref", m.Ref)
	p.field("Type", m.Type)
	p.field("Source", m.Source)
	p.field("Conversation", m.CorrelationID)
	for _, l := range m.Sagas {
		p.field("Saga", sagaLine(l))
	}
	p.field("Sent", stamp(m.SentAt))
	p.field("Queue", m.Queue)
	p.field("Server drops it", stamp(m.DroppedAt))
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		p.field("Header", name+"="+m.Headers[name])
	}
	if f := m.Failure; f != nil {
		p.field("Failed", stamp(f.Time))
		p.field("Handler", f.Handler)
		p.field("Attempts", strconv.Itoa(f.Attempts))
		p.field("A retry skips", strings.Join(f.Done, ", "))
		p.field("Error", f.Error)
	}
	p.field("No body", m.BodyError)
	const longest = 64 << 10
	switch body := m.Body(); {
	case len(body) > longest:
		p.field("Body", fmt.Sprintf("%s\n(%d bytes; --body prints all)", inspect.Shorten(1000, string(body)), len(body)))
	case m.Binary != nil:
		p.field("Body", hex.Dump(body))
	default:
		p.field("Body", inspect.Indent(body))
	}
}

func (a *app) subscriptions() *cobra.Command {
	return &cobra.Command{
		Use: "subscriptions [TOPIC]", Short: "List who gets which events", Args: cobra.MaximumNArgs(1),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			subscriptions, err := a.inspector.Subscriptions(ctx, strings.Join(args, ""))
			if err != nil {
				return err
			}
			if len(subscriptions) == 0 {
				a.note("No service subscribes. One does when it starts with Subscribe.")
			}
			return a.print(subscriptions, func(p page) {
				p.row("TOPIC", "SERVICE", "RULES", "TYPES")
				for _, s := range subscriptions {
					rules := []string{"-"}
					for i, rule := range s.Rules {
						rules = append(rules[:i], strings.TrimSpace(rule.Filter+" "+rule.Action))
					}
					p.row(s.Topic, s.Service, strings.Join(rules, " | "), strings.Join(s.Types, ", "))
				}
			})
		}),
	}
}
