package handlers

import (
	"context"
	"reflect"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/streams"
)

// HandleWithBlobs is a handler that also gets blobs as streams. B is a struct of
// io.Reader inputs and io.Writer outputs, each with a path that is filled from
// the message's fields:
//
//	type Pictures struct {
//		Photo     io.Reader `blob:"photos/{Name}.png"`
//		Logo      io.Reader `blob:"logos/{Owner.ID}.png" optional:"true"`
//		Thumbnail io.Writer `blob:"%thumbnails%/{Name}.png"`
//	}
//
// A missing input spends an attempt, or is nil if it is optional. An output that
// was written to appears after the handler has returned nil and before its sends
// leave. A field that makes no valid path is a permanent failure.
type HandleWithBlobs[M, B any] interface {
	Handle(ctx context.Context, b *bus.Bus, msg M, blobs B) error
}

// RegisterWithBlobs is [RegisterFunc] for a function like [HandleWithBlobs].
func RegisterWithBlobs[M, B any](c *HandlersContainer, f func(context.Context, *bus.Bus, M, B) error, opts ...HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if !service.IsMissing[M](w, f) {
			addBound(w, service.FuncName(f), f, opts)
		}
	})
}

// InjectWithBlobs is [Inject] for a [HandleWithBlobs].
func InjectWithBlobs[H HandleWithBlobs[M, B], M, B any](c *HandlersContainer, opts ...HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if h, ok := service.Resolve[H](w); ok && !service.IsMissing[M](w, h) {
			// Not service.TypeName: this name is stored, with the type arguments of a generic handler.
			addBound(w, names.Base(reflect.TypeOf(h)).String(), h.Handle, opts)
		}
	})
}

func addBound[M, B any](w *service.Wiring, defaultName string, handle func(context.Context, *bus.Bus, M, B) error, opts []HandlerOption) {
	set, err := streams.Declare(reflect.TypeFor[M](), reflect.TypeFor[B](), w.Expand)
	if !w.Fail(err) {
		w.NeedsBlobs = true
		service.AddHandler[M](w, defaultName, worker.BlobHandler(set, handle), opts)
	}
}
