package sagas

import (
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/bodies"
	"github.com/sagabus/sagabus/internal/collect"
	"github.com/sagabus/sagabus/internal/dispatch"
	"github.com/sagabus/sagabus/internal/ledger"
)

// mark is the payload of the row that says a message was handled. It holds what
// must follow the commit, so any later delivery can finish the work.
type mark struct {
	Sends  []collect.Send `json:"sends,omitempty"`
	Link   []ledger.Ref   `json:"link,omitempty"`
	Unlink []ledger.Ref   `json:"unlink,omitempty"`
	// Discarded means that the message expired and no step ran.
	Discarded bool `json:"discarded,omitempty"`

	// blob holds the payload of a large mark until it has been carried out.
	blob string
	// sent are the sends that the commit itself enqueues, in place of Sends.
	sent []collect.Send
}

// loadMark returns nil if the message has no mark.
func loadMark(ctx context.Context, shard ledger.Shard, key string) (*mark, error) {
	record, err := shard.Load(ctx, key)
	if err != nil || !record.Exists() {
		return nil, err
	}
	record, err = shard.Fetch(ctx, record)
	switch {
	case errors.Is(err, claimcheck.ErrNotFound):
		return nil, ledger.Damaged(key, err)
	case err != nil:
		return nil, err
	case bodies.IsConsumed(record.Payload):
		return &mark{}, nil
	}
	m := &mark{blob: record.Blob}
	return m, record.Decode(m)
}

func (m *mark) hasWork() bool { return len(m.Sends)+len(m.Link)+len(m.Unlink) > 0 }

func (m *mark) isOrdered() bool {
	return slices.ContainsFunc(m.Sends, func(s collect.Send) bool { return s.Envelope != nil && s.Envelope.Session != "" })
}

// carryOut updates the indexes before it sends, so that the answer to a send
// finds the instance by a new alias.
func (m *mark) carryOut(ctx context.Context, shard ledger.Shard, send func(context.Context, []collect.Send) error) error {
	for _, ref := range m.Link {
		if _, err := ledger.For(shard.Backend, shard.Owner, ref.Subject).Write(ctx, ledger.Record{Key: ref.Key}.Overwrite()); err != nil {
			return err
		}
	}
	for _, ref := range m.Unlink {
		if err := ledger.For(shard.Backend, shard.Owner, ref.Subject).Remove(ctx, ref.Key); err != nil {
			return err
		}
	}
	if err := send(ctx, m.Sends); err != nil {
		return err
	}
	if m.blob != "" {
		// The sends have left, and returning this error would repeat them.
		if err := bodies.Empty(ctx, shard.Backend, m.blob); err != nil {
			shard.Logger.Warn("sent messages stay in a blob until the retention ends", "error", err)
		}
	}
	return nil
}

// Resend carries out a mark whose message was in no queue.
func Resend(ctx context.Context, shard ledger.Shard, markKey string) error {
	m, err := loadMark(ctx, shard, markKey)
	if m == nil || err != nil {
		return err
	}
	return m.carryOut(ctx, shard, func(ctx context.Context, sends []collect.Send) error {
		return dispatch.All(ctx, shard.Backend, sends)
	})
}
