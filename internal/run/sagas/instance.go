package sagas

import (
	"context"
	"errors"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Instance locates the rows of one key of one saga.
type Instance struct {
	ledger.Shard
	Saga string
	// ID is the key in its escaped form.
	ID string
}

// Locate returns where an instance is stored.
func Locate(b *storage.Backend, service, saga, id string) Instance {
	return Instance{Shard: ledger.For(b, service, id), Saga: saga, ID: id}
}

func (i Instance) stateKey() string { return ledger.Key(ledger.Instance, i.Saga, i.ID) }

// markKey sorts beside the state, with which a mark is always written.
func (i Instance) markKey(e *envelope.Envelope) string { return ledger.Key(i.stateKey(), e.Identity()) }

func (i Instance) listingKey(s *State) string {
	return ledger.Key(ledger.Listing, i.Saga, string(s.Status), ledger.Stamp(s.StartedAt), i.ID, s.Run)
}

// isFinished reads the header alone: only a finished run's row has a guard.
func isFinished(r ledger.Record) bool { return r.Guard != "" }

// stateOf decodes a row's state. It returns ledger.ErrBusy if a newer state has
// replaced the blob since the row was read.
func (i Instance) stateOf(ctx context.Context, r ledger.Record) (*State, error) {
	r, err := i.Fetch(ctx, r)
	if errors.Is(err, claimcheck.ErrNotFound) {
		current, loadErr := i.Load(ctx, r.Key)
		if loadErr != nil {
			return nil, loadErr
		}
		if current.Blob != r.Blob {
			return nil, ledger.ErrBusy
		}
		return nil, ledger.Damaged(r.Key, err)
	}
	if err != nil {
		return nil, err
	}
	var s State
	return &s, r.Decode(&s)
}
