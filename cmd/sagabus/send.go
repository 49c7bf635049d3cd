package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/sendonly"
)

const inputHelp = `

TYPE is the wire name, such as shipping.ShipOrder. The body comes from the
argument, from --file, or from standard input. Several JSON values, such as JSON
Lines, are one message each, and none is sent unless all are valid.

Each message's id is printed. It is also the id of its conversation, for trace.`

type sending struct {
	file, array, id, session, replyTo, source string
	headers                                   []string
	after, ttl                                time.Duration
}

func (a *app) send() *cobra.Command {
	return a.sender(collect.ToService, &cobra.Command{
		Use: "send SERVICE TYPE [JSON]", Short: "Send messages to a service", ValidArgsFunction: a.completeService,
		Example: `  sagabus send shipping shipping.ShipOrder '{"OrderID":"42"}'
  sagabus send shipping shipping.ShipOrder < orders.jsonl`,
	})
}

func (a *app) publish() *cobra.Command {
	return a.sender(collect.ToTopic, &cobra.Command{
		Use: "publish TOPIC TYPE [JSON]", Short: "Publish events to a topic",
		Example: `  sagabus publish orders orders.OrderPlaced '{"OrderID":"42"}' --header Region=eu`,
	})
}

func (a *app) sender(kind collect.Kind, cmd *cobra.Command) *cobra.Command {
	var s sending
	cmd.Long, cmd.Args = cmd.Short+"."+inputHelp, cobra.RangeArgs(2, 3)
	cmd.RunE = a.creating(func(ctx context.Context, args []string) error {
		bodies, err := s.read(ctx, args[2:])
		if err != nil {
			return err
		}
		batch, ids, err := a.build(s, kind, args[0], strings.TrimSpace(args[1]), bodies)
		if err != nil {
			return inspect.Invalid("%w", err)
		}
		a.warnIfUnheard(ctx, kind, args[0], strings.TrimSpace(args[1]))
		return a.deliver(ctx, s, args[0], batch, ids)
	})
	flags := cmd.Flags()
	flags.StringVarP(&s.file, "file", "f", "", "read the JSON from this file")
	flags.StringVar(&s.array, "array", "", `what a JSON array is: "each" for a message per element, "whole" for one body`)
	flags.StringVar(&s.id, "id", "", "the message's id; several messages get ID-1, ID-2 and so on")
	flags.StringArrayVarP(&s.headers, "header", "H", nil, "a header, as NAME=VALUE; may be repeated")
	flags.StringVar(&s.session, "session", "", "keep order with other messages of this key")
	flags.StringVar(&s.replyTo, "reply-to", "", "the service that gets replies")
	flags.StringVar(&s.source, "source", "sendonly", "the sender's name; source and id together identify a message")
	spanFlag(flags, &s.after, "after", 0, "delay by this long")
	spanFlag(flags, &s.ttl, "ttl", 0, "expire if not handled within this long")
	return cmd
}

func (s sending) read(ctx context.Context, argument []string) (bodies [][]byte, err error) {
	var text []byte
	switch {
	case len(argument) > 0 && s.file != "":
		return nil, inspect.Invalid("pass the JSON or --file, not both")
	case s.file != "":
		text, err = readText(ctx, s.file)
	case len(argument) > 0 && argument[0] != "-":
		text = []byte(argument[0])
	case len(argument) == 0 && isTerminal(os.Stdin):
		return nil, inspect.Invalid("pass the body as an argument, in --file or on standard input")
	default:
		text, err = readText(ctx, "-")
	}
	if err != nil {
		return nil, err
	}
	values, err := splitJSON(text)
	for _, value := range values {
		switch array := names.Fold(s.array); {
		case value[0] != '[' || array == "whole":
			bodies = append(bodies, value)
		case array == "each":
			var elements []json.RawMessage
			_ = json.Unmarshal(value, &elements) // it is a valid array
			for _, element := range elements {
				bodies = append(bodies, element)
			}
		default:
			return nil, inspect.Invalid("the input is an array: pass --array each for a message per element, or --array whole to send it as one body")
		}
	}
	return bodies, err
}

func (s sending) options() (opts []bus.Option, err error) {
	for _, header := range s.headers {
		split := strings.IndexAny(header, "=:")
		if split < 0 {
			return nil, fmt.Errorf("the header %.80q has no value: write NAME=VALUE", header)
		}
		opts = append(opts, bus.WithHeader(strings.TrimSpace(header[:split]), strings.TrimSpace(header[split+1:])))
	}
	if s.ttl > 0 {
		opts = append(opts, bus.WithTTL(s.ttl))
	}
	if s.session != "" {
		opts = append(opts, bus.InSession(s.session))
	}
	if s.replyTo != "" {
		opts = append(opts, bus.WithReplyTo(s.replyTo))
	}
	return append(opts, bus.After(s.after)), names.Text("the source", s.source)
}

// build checks every message as a send would, so that a bad one stops them all.
func (a *app) build(s sending, kind collect.Kind, to, messageType string, bodies [][]byte) (batch []sendonly.Message, ids []string, err error) {
	shared, err := s.options()
	if err != nil {
		return nil, nil, err
	}
	b := seam.Open(a.backend)
	checker := &collect.Collector{Sender: b.Sender(s.source)}
	for i, body := range bodies {
		id := s.id
		if id == "" {
			id = b.NewID()
		} else if len(bodies) > 1 {
			id += "-" + strconv.Itoa(i+1)
		}
		m := sendonly.Message{Body: bus.Raw{Type: messageType, Body: body}, Service: to, Options: append(slices.Clip(shared), bus.WithID(id))}
		if kind == collect.ToTopic {
			m.Service, m.Topic = "", to
		}
		if _, err := checker.Build(kind, to, collect.Raw{Type: messageType, Body: body}, collect.Apply(m.Options)); err != nil {
			return nil, nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		batch, ids = append(batch, m), append(ids, id)
	}
	return batch, ids, nil
}

// warnIfUnheard points out a likely typo. An account that may only send cannot
// look, so a failure to do so is no error.
func (a *app) warnIfUnheard(ctx context.Context, kind collect.Kind, to, messageType string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	a.inspector.Backend().Warned = nil // the bus would say it again, in its log
	if kind == collect.ToService {
		if services, err := a.inspector.Services(ctx, to); errors.Is(err, inspect.ErrNotFound) {
			a.note("Warning: no service %s has run here yet; the queue is new.", names.Fold(to))
		} else if err == nil && services[0].IsUnread {
			a.note("Warning: %s has %s.", services[0].Name, inspect.NeverRead)
		}
		if !strings.Contains(messageType, ".") {
			a.note("Warning: %s names no package. A type's wire name is package.Type, unless it has a MessageName method.", messageType)
		}
		return
	}
	subscriptions, err := a.inspector.Subscriptions(ctx, to)
	for _, s := range subscriptions {
		if s.Wants(messageType) {
			return
		}
	}
	if err == nil {
		a.note("Warning: no service subscribes to %s on %s, so nobody gets this.", messageType, names.Fold(to))
	}
}

// deliver prints the ids of what was sent, also when the rest fails.
func (a *app) deliver(ctx context.Context, s sending, to string, batch []sendonly.Message, ids []string) (err error) {
	client, progress := sendonly.New(a.backend, sendonly.WithSource(s.source)), a.progress("Sending to")
	sent, next := []string{}, 0
	for chunk := range slices.Chunk(batch, 256) {
		// A chunk is finished after an interrupt, so that the ids tell what was sent.
		sendCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
		err = client.SendBatch(sendCtx, chunk)
		cancel()
		outcomes, _ := errors.AsType[sendonly.BatchError](err)
		for i := range chunk {
			if err == nil || outcomes != nil && outcomes[i] == nil {
				sent = append(sent, ids[next+i])
			}
		}
		if next += len(chunk); err == nil && next < len(batch) {
			err = ctx.Err()
		}
		if err != nil {
			err = fmt.Errorf("%d of %s were sent for certain: %w", len(sent), inspect.Count(len(batch), "message"), err)
			break
		}
		progress(to, next, len(batch))
	}
	return errors.Join(err, a.print(map[string][]string{"ids": sent}, func(p page) {
		for _, id := range sent {
			p.row(id)
		}
	}))
}
