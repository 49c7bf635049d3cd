package handlers

import (
	"reflect"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
)

// AcceptPlain has the service take each message with no envelope for an M, which
// may be string, []byte or a JSON type. Register a handler or a saga step for M
// as usual. On Storage Queues, text that is base64 is decoded first. A message
// that does not fit M goes to the poison queue, as by default every message with
// no envelope does.
func AcceptPlain[M any](c *HandlersContainer) { acceptPlain[M](c, false) }

// AcceptVerbatim is [AcceptPlain] for senders that write no base64, so that text
// which happens to look like it stays as it is.
func AcceptVerbatim[M any](c *HandlersContainer) { acceptPlain[M](c, true) }

func acceptPlain[M any](c *HandlersContainer, isVerbatim bool) {
	seam.Open(c).Register(service.Declare, func(w *service.Wiring) { w.AcceptPlain(reflect.TypeFor[M](), isVerbatim) })
}

// WithAFBus names services that run on the .NET library AFBus, so that messages
// for them are written in its format. Such a message's type needs a method
// AFBusType() string that returns "Namespace.Class, Assembly". That method alone
// lets a service read the type from AFBus, and reply with it. By default every
// service gets an envelope.
func WithAFBus(services ...string) Option {
	return func(c *options) { c.AFBus = append(c.AFBus, services...) }
}

// WithNameResolver sets the function that is asked first for each %name% in the
// name of a service, a queue or a blob container. It is called concurrently. By
// default, and where it reports false, the value is the setting of that name.
func WithNameResolver(resolver func(name string) (value string, found bool)) Option {
	return func(c *options) { c.Resolver = resolver }
}
