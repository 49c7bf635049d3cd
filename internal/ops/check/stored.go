package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/transport"
)

// waitingRows lists the kinds of row that hold a message for their service.
var waitingRows = []struct {
	place, prefix string
	// message returns nothing for a row that holds none.
	message func(ledger.Record) ([]byte, error)
}{
	{inSessions, ledger.SessionLog, sessions.MessageIn},
	{deferred, ledger.Deferred, wholePayload},
	{behindLimits, ledger.LimitWaiting, wholePayload},
}

func wholePayload(r ledger.Record) ([]byte, error) { return r.Payload, r.Unreadable }

func (c *checker) checkStoredMessages(ctx context.Context) error {
	for _, kind := range waitingRows {
		err := c.eachRow(ctx, func(row ledger.Record) error {
			wire, err := kind.message(row)
			if err != nil {
				c.count(kind.place)
				return c.findUnreadable(kind.place, envelope.TypeUnreadable, row.Key, err)
			}
			if len(wire) == 0 {
				return nil
			}
			return c.checkBytes(ctx, kind.place, transport.Delivery{ID: row.Key, Body: wire})
		}, kind.prefix)
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRow takes one shard at a time, so that only one page is in memory.
func (c *checker) eachRow(ctx context.Context, visit func(ledger.Record) error, under ...string) error {
	from, to := ledger.Under(under...)
	for _, shard := range ledger.All(c.Backend, c.Service) {
		for row, err := range ledger.Scan(ctx, []ledger.Shard{shard.Tolerant()}, from, to, ledger.PageSize) {
			if err == nil {
				err = visit(row.Record)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *checker) checkSubscriptions(ctx context.Context) error {
	all, err := topics.All(ctx, c.Backend)
	for _, s := range all {
		dropped, isChanged := c.build.Unsubscribed[s.Topic]
		if s.Service != c.Service || isChanged && len(dropped) == 0 {
			continue
		}
		s.Types = slices.DeleteFunc(s.Types, func(name string) bool { return slices.Contains(dropped, name) })
		c.subscriptions = append(c.subscriptions, s)
		for _, name := range s.Types {
			if c.count(subscribed); len(c.Routes[name])+len(c.Fallback) == 0 && c.ForwardTo == "" {
				c.find(subscribed, NoHandler, name, s.Topic, fmt.Errorf("its events would go to the poison queue: keep a handler, or call Unsubscribe(%q, %q)", s.Topic, name))
			}
		}
	}
	return err
}

// checkJobs checks finished jobs. The input of any other is in its message.
func (c *checker) checkJobs(ctx context.Context) error {
	if c.build.Jobs == nil {
		return nil
	}
	queue := jobs.Queue{Backend: c.Backend, Name: c.Service}
	for status, place := range map[jobs.Status]string{jobs.Poisoned: poisonedJobs, jobs.Completed: jobResults} {
		err := c.eachRow(ctx, func(listing ledger.Record) error {
			parts := ledger.Parts(listing.Key)
			id := parts[len(parts)-1]
			s, err := queue.Finished(ctx, id)
			if errors.Is(err, jobs.ErrNotFound) || err == nil && (s == nil || s.Status != status) {
				return nil // it has moved on since it was listed
			}
			if c.count(place); err != nil {
				return c.findUnreadable(place, c.Service, id, err)
			}
			if status == jobs.Completed {
				err = c.build.Jobs.Result(s.Output.Data)
			} else {
				err = c.build.Jobs.Input(&envelope.Envelope{Attributes: envelope.Attributes{Type: s.Type, ContentType: s.ContentType}}, s.Input.Data)
			}
			if err != nil {
				c.find(place, DoesNotDecode, c.Service, id, err)
			}
			return nil
		}, ledger.Job, string(status))
		if err != nil {
			return err
		}
	}
	return nil
}
