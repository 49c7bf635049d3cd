package bustest

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Message is an outgoing message. It may gain fields.
type Message[M any] struct {
	// Body has been through JSON, so it is what the receiver gets.
	Body M
	ID   string
	// To is a service or a topic.
	To      string
	Headers map[string]string
	// Due is zero for a message with no delay.
	Due     time.Time
	Session string
}

// Sender is a Bus from [NewBus] or of a [NewInstance], or a World. For a World,
// the messages are those of all its services, each once however often it was sent.
type Sender interface{ *bus.Bus | *World }

// Sent returns the messages of type M that were sent to services, oldest first,
// without replies and timeouts. For [bus.Raw] it returns those of every type. It
// panics if M cannot be a message.
func Sent[M any, S Sender](from S) []Message[M] {
	return pick[M](sendsOf(from), func(s collect.Send) bool {
		e := s.Envelope
		isTimeout := e.To.Saga != "" && e.Only != ""
		return s.Kind == collect.ToService && e.InReplyTo == "" && !isTimeout
	})
}

// Replied is [Sent] for replies.
func Replied[M any, S Sender](from S) []Message[M] {
	return pick[M](sendsOf(from), func(s collect.Send) bool { return s.Kind == collect.ToService && s.Envelope.InReplyTo != "" })
}

// Published is [Sent] for events, whether or not anyone subscribes.
func Published[M any, S Sender](from S) []Message[M] {
	return pick[M](sendsOf(from), func(s collect.Send) bool { return s.Kind == collect.ToTopic })
}

func sendsOf[S Sender](from S) []collect.Send {
	if b, isBus := any(from).(*bus.Bus); isBus {
		return seam.Open(b).Sends()
	}
	w := any(from).(*World)
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := map[[3]string]bool{}
	return slices.DeleteFunc(slices.Clone(w.sends), func(s collect.Send) bool {
		identity := [3]string{s.Envelope.Identity(), string(s.Kind), s.To}
		isCopy := seen[identity]
		seen[identity] = true
		return isCopy
	})
}

func pick[M any](sends []collect.Send, isWanted func(collect.Send) bool) (picked []Message[M]) {
	name := wireName[M]()
	for _, s := range sends {
		e := s.Envelope
		if e == nil || name != "" && e.Type != name || !isWanted(s) {
			continue
		}
		body, err := worker.Decode[M](e, e.Data)
		if err != nil {
			panic("bustest: " + err.Error())
		}
		picked = append(picked, Message[M]{Body: body, ID: e.ID, To: s.To, Headers: maps.Clone(e.Headers), Due: e.DueAt, Session: e.Session})
	}
	return picked
}

// wireName is empty for bus.Raw, which stands for every type.
func wireName[M any]() string {
	t := reflect.TypeFor[M]()
	if names.Base(t) == reflect.TypeFor[bus.Raw]() {
		return ""
	}
	name, err := names.Message(t)
	if err != nil {
		panic("bustest: " + err.Error())
	}
	return name
}
