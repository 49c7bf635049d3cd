package dispatch

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// A mistyped name is no error, since a service may simply not have started yet. So the
// sender says once that nobody is there.

// lookLimit is what a store that is down may add to the first send to a service.
const lookLimit = time.Second

// warnIfUnread costs one read for each service that a back end sends to. A reply or a
// timeout needs none: nobody has typed its address.
func warnIfUnread(ctx context.Context, b *storage.Backend, s collect.Send) {
	if e := s.Envelope; e.InReplyTo != "" || e.Source == s.To || !b.HasStore() || !b.Warned.IsFirst("service", s.To) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	// An account that may only send cannot look, which is no fault.
	if isUnread, _ := catalog.IsUnread(ctx, b, s.To); isUnread {
		b.Logger.Warn("a message was sent to a queue that has never had a reader: check the service's name, or start it", "to", s.To, "message_type", s.Envelope.Type)
	}
}

func warnOfNoSubscriber(b *storage.Backend, s collect.Send) {
	if b.Warned.IsFirst("topic", s.To) {
		b.Logger.Warn("an event was published to a topic that has no subscriber, so nobody gets it: check the topic's name", "topic", s.To, "message_type", s.Envelope.Type)
	}
}
