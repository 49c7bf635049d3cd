package worker

import (
	"cmp"
	"context"
	"reflect"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/interop/bindings"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/store/streams"
)

// BlobHandler is [Handler] for a handler with blob bindings.
func BlobHandler[M, B any](set bindings.Set, handle func(context.Context, *bus.Bus, M, B) error) func(context.Context, *Attempt) error {
	return handlerRoute(func(ctx context.Context, a *Attempt) ([]collect.Send, error) {
		msg, err := Decode[M](a.In.Envelope, a.In.Body)
		if err != nil {
			return nil, err
		}
		opened := streams.New(ctx, a.Backend)
		defer opened.Discard()
		sends, succeeded, err := a.Call(ctx, a.Collector(), msg, func(ctx context.Context, b *bus.Bus) error {
			var blobs B
			if err := opened.Open(set, reflect.ValueOf(&msg), reflect.ValueOf(&blobs).Elem()); err != nil {
				return err
			}
			return handle(ctx, b, msg, blobs)
		})
		// Whatever the handler made of a broken stream, the fault was not its own.
		if outage := opened.Outage(); outage != nil {
			return nil, outage
		}
		if err = cmp.Or(a.entry.Err(), err); err == nil && succeeded {
			err = opened.Commit()
		}
		return sends, err
	})
}
