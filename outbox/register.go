package outbox

import (
	"context"
	"fmt"
	"reflect"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/inbox"
	"github.com/sagabus/sagabus/internal/run/service"
)

// Handle is a transactional handler for messages of type M. Its writes through tx, the
// mark that its message was handled, and its sends through b commit together when it
// returns nil. An error or a panic rolls them back and spends an attempt. A deadlock or
// a serialisation failure spends none.
//
// It may run more than once for a message, and only one run commits. It must return
// the errors of its statements, and must not commit or roll back tx. The mark is kept
// under the handler's name, so use [handlers.Named] if the code's own name may change.
type Handle[Tx, M any] interface {
	Handle(ctx context.Context, tx Tx, b *bus.Bus, msg M) error
}

// Register adds a transactional handler, as [handlers.Register] adds a plain one. The
// container and the outbox must be on the same bus.
func Register[Tx, M any](c *handlers.HandlersContainer, o *Outbox[Tx], h Handle[Tx, M], opts ...handlers.HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) { addHandler(w, o, h, opts) })
}

// RegisterFunc is [Register] for a function.
func RegisterFunc[Tx, M any](c *handlers.HandlersContainer, o *Outbox[Tx], f func(ctx context.Context, tx Tx, b *bus.Bus, msg M) error, opts ...handlers.HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if !service.IsMissing[M](w, f) {
			addRoute(w, o, service.FuncName(f), f, opts)
		}
	})
}

// Inject is [Register] for a handler that the constructors given to
// [handlers.HandlersContainer.Provide] build, once, at the start.
func Inject[H Handle[Tx, M], Tx, M any](c *handlers.HandlersContainer, o *Outbox[Tx], opts ...handlers.HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if h, ok := service.Resolve[H](w); ok {
			addHandler[Tx, M](w, o, h, opts)
		}
	})
}

func addHandler[Tx, M any](w *service.Wiring, o *Outbox[Tx], h Handle[Tx, M], opts []handlers.HandlerOption) {
	if !service.IsMissing[M](w, h) {
		addRoute(w, o, service.TypeName(h), h.Handle, opts)
	}
}

func addRoute[Tx, M any](w *service.Wiring, o *Outbox[Tx], defaultName string, handle inbox.Handler[Tx, M], opts []handlers.HandlerOption) {
	if o == nil {
		w.Fail(fmt.Errorf("the outbox of the handler for %s is nil: pass the result of outbox.Open", reflect.TypeFor[M]()))
		return
	}
	service.AddHandler[M](w, defaultName, inbox.Route(o.inbox, handle), opts)
	w.Extend(o.inbox)
}
