package catalog

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// LongestRunning returns for how long the oldest handler has run that a live process
// of the service has reported.
func LongestRunning(ctx context.Context, b *storage.Backend, service string) (longest time.Duration, err error) {
	readers, err := ledger.DecodeAll[Reader](ctx, []ledger.Shard{Shard(b)}, ledger.Reader, service)
	for _, r := range readers {
		// A process that has missed a renewal may be dead, and its handler with it.
		if !r.BusySince.IsZero() && time.Until(r.Until) > RenewEvery {
			longest = max(longest, time.Since(r.BusySince))
		}
	}
	return longest, err
}
