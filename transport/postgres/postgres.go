// Package postgres keeps queues in PostgreSQL. It registers the URL schemes
// "postgres" and "postgresql". Package backend/postgres imports it together with
// the store and the blobs.
package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxBytes = 256 << 10
	// A large send is committed in parts, so that other callers get their turn.
	maxPartMessages, maxPartBytes = 2000, 2 << 20
)

func init() {
	for _, scheme := range pgdb.Schemes {
		transport.Register(scheme, Open)
	}
}

// Open connects to the database at a URL, and creates or migrates the schema
// unless the settings forbid creating. It refuses the schema of a newer Sagabus.
// The result is also a [transport.Lister], [transport.Peeker], [transport.Scanner],
// [transport.Surveyor], [transport.DelayReader] and [transport.Joiner].
// Bodies may have 256 KiB, and delays any length.
func Open(ctx context.Context, url string, s transport.Settings) (transport.Transport, error) {
	db, err := pgdb.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	return &queues{db: db, mayCreate: !s.NoCreate}, nil
}

type queues struct {
	db        *pgdb.DB
	mayCreate bool
}

func (q *queues) Limits() transport.Limits { return transport.Limits{MaxBytes: maxBytes} }

// Warnings names what in the server's set-up can lose data or fill the disk.
func (q *queues) Warnings(ctx context.Context) ([]string, error) { return q.db.Warnings(ctx) }

func (q *queues) Close() error { return q.db.Close() }

func (q *queues) Send(ctx context.Context, msgs []transport.Message) error {
	outcomes := make(transport.BatchError, len(msgs))
	for next := 0; next < len(msgs); {
		var part []transport.Message
		var positions []int
		for bytes := 0; next < len(msgs) && len(part) < maxPartMessages && bytes < maxPartBytes; next++ {
			m := msgs[next]
			if outcomes[next] = checkSize(m.Body); outcomes[next] == nil {
				m.MustExist = m.MustExist || !q.mayCreate
				part, positions, bytes = append(part, m), append(positions, next), bytes+len(m.Body)
			}
		}
		if len(part) == 0 {
			break
		}
		outcome, err := q.db.Commit(ctx, pgdb.Change{Messages: part})
		if err != nil && positions[0] == 0 {
			return err
		}
		if err != nil {
			copy(outcomes[positions[0]:], slices.Repeat([]error{err}, len(msgs)))
			break
		}
		for _, i := range outcome.Unsent {
			outcomes[positions[i]] = notFound(part[i].Queue)
		}
	}
	return outcomes.OrNil()
}

func checkSize(body []byte) error {
	if len(body) > maxBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", transport.ErrTooLarge, len(body), maxBytes)
	}
	return nil
}

func notFound(queue string) error { return fmt.Errorf("%w: %s", transport.ErrQueueNotFound, queue) }
