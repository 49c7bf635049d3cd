package relay

import (
	"context"
	"fmt"
	"sync"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// The tools for keys cannot reach the user's database. So the bus's store is told which
// keys seal there and when it was last resealed, and no key is said to be free in between.

// databaseName is what an operator knows the database by, and then its id. Databases on
// two servers often have one name, and resealing one must not count for the other.
func (t *Table) databaseName(ctx context.Context) (name string, err error) {
	err = t.DB.Query(ctx, t.DB.OwnName, nil, func(r userdb.Row) error { return r.Scan(&name) })
	var id int64
	if err == nil {
		id, err = t.databaseID(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("reading the name of the outbox's database: %w", err)
	}
	return fmt.Sprintf("%s:%s#%x", t.DB.Name, name, id), nil
}

// databaseID makes the id if it is missing.
func (t *Table) databaseID(ctx context.Context) (id int64, err error) {
	const query = "SELECT value FROM {state} WHERE name = 'id'"
	if err := t.DB.Query(ctx, query, nil, userdb.Into(&id)); err != nil || id != 0 {
		return id, err
	}
	err = t.DB.Atomically(ctx, func(c userdb.Conn) error {
		if _, err := c.Exec(ctx, t.DB.InsertNew("{state} (name, value, until_at) VALUES ('id', ?, 0)"), t.writer>>31|1); err != nil {
			return err
		}
		return c.Query(ctx, query, nil, userdb.Into(&id))
	})
	return id, err
}

// NoteKeyUse records the use of the first key until stop is called. It does so in the
// background, since a write to the store could wait for the user's own transaction.
func (t *Table) NoteKeyUse(ctx context.Context) (stop func(), err error) {
	if t.Backend.Keys == nil || !t.Backend.HasStore() {
		return func() {}, nil
	}
	name, err := t.databaseName(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	note := func() { ledger.NoteKeyUse(ctx, t.Backend, ledger.InDatabase, name) }
	note()
	var noting sync.WaitGroup
	noting.Go(func() {
		for backoff.Sleep(ctx, ledger.KeyUseEvery) {
			note()
		}
		note() // a standby may have ended since the last
	})
	return func() {
		cancel()
		noting.Wait()
	}, nil
}
