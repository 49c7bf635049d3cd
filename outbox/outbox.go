// Package outbox ties messages to transactions of your own SQL database.
//
// [Outbox.Send] writes a message in your transaction, and a relay sends it if and only
// if that commits. [RegisterFunc] runs a handler in a transaction, so that its writes take
// effect once however often its message comes. The bus may be on any back end.
//
// The package imports no SQL driver. For pgx's own interface, see package pgxdb.
package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/inbox"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/send/relay"
)

// Database is a connection pool and its dialect. Tx is the type of its transactions.
type Database[Tx any] seam.Box[userdb.Source[Tx]]

// Postgres is for PostgreSQL 12 or later, through any driver of database/sql.
func Postgres(db *sql.DB) Database[*sql.Tx] { return standard(db, userdb.Postgres) }

// MySQL is for MySQL 8 and MariaDB 10.3, or later. It has two more tables than the others:
// one with a lock for each session, and one with the rest of large messages.
func MySQL(db *sql.DB) Database[*sql.Tx] { return standard(db, userdb.MySQL) }

// SQLite is for a pool that has a busy timeout, or only one connection.
func SQLite(db *sql.DB) Database[*sql.Tx] { return standard(db, userdb.SQLite) }

func standard(db *sql.DB, d *userdb.Dialect) Database[*sql.Tx] {
	return *seam.Wrap[Database[*sql.Tx]](userdb.Standard(db, d))
}

// Schema returns the SQL that makes the tables, for a role that may not. It is safe to
// run twice, and needs no connection: Postgres(nil).Schema() works.
func (d Database[Tx]) Schema() string { return seam.Open(&d).Dialect.Script() }

// Outbox is the tables in one database, for one bus. It is safe for concurrent use, and
// any number of processes and services may each open their own.
type Outbox[Tx any] struct {
	inbox    *inbox.Inbox[Tx]
	sender   *collect.Sender
	isClosed atomic.Bool
	close    func() error
}

// Open makes the tables if they are missing, and starts the relay. The context bounds
// only the opening. Close the outbox before the database and the back end.
func Open[Tx any](ctx context.Context, b *backend.Backend, db Database[Tx], opts ...Option) (*Outbox[Tx], error) {
	source := seam.Open(&db)
	if b == nil || source.Pool == nil {
		return nil, errors.New("outbox.Open got a nil back end or database: pass both")
	}
	store := seam.Open(b)
	c, err := configure(store, opts)
	if err != nil {
		return nil, err
	}
	tables, err := userdb.Open(ctx, source)
	if err != nil {
		return nil, err
	}
	name := c.busName
	if name == "" {
		if name, err = relay.BusOf(ctx, store); err != nil {
			return nil, err
		}
	}
	table := relay.NewTable(tables, store, name)
	stopMeasuring, err := measure(c.metrics, table)
	if err != nil {
		return nil, fmt.Errorf("the provider given to outbox.WithMeterProvider refused an instrument: %w", err)
	}
	stopNoting, err := table.NoteKeyUse(ctx)
	if err != nil {
		return nil, errors.Join(err, stopMeasuring())
	}
	o := &Outbox[Tx]{inbox: &inbox.Inbox[Tx]{Table: table, Pool: source.Pool, Isolation: c.isolation, IsNamed: c.busName != ""}, sender: c.sender}
	stopRelaying := func() error { return nil }
	if !c.hasNoRelay {
		stopRelaying = relay.Start(table, c.Settings).Close
	}
	o.close = sync.OnceValue(func() error {
		defer stopNoting()
		return errors.Join(stopMeasuring(), stopRelaying())
	})
	return o, nil
}

// Send writes a message for a service in the transaction. It leaves, at least once, if the
// transaction commits. Its id, trace and due time are those of this call. It adds one statement
// to the transaction. On MySQL a session adds another, and so does each further MiB.
//
// A bad message, name or option is refused before any statement, so the transaction
// stays usable. After an error of the database, roll back.
func (o *Outbox[Tx]) Send(ctx context.Context, tx Tx, msg any, service string, opts ...bus.Option) error {
	return o.add(ctx, tx, collect.ToService, service, msg, opts)
}

// Publish is [Outbox.Send] for an event. It goes to the services that subscribe to the
// topic when the relay sends it.
func (o *Outbox[Tx]) Publish(ctx context.Context, tx Tx, msg any, topic string, opts ...bus.Option) error {
	return o.add(ctx, tx, collect.ToTopic, topic, msg, opts)
}

func (o *Outbox[Tx]) add(ctx context.Context, tx Tx, kind collect.Kind, to string, msg any, opts []bus.Option) error {
	switch {
	case o.isClosed.Load():
		return errors.New("the outbox is closed: close it after the last transaction")
	case service.IsNil(tx):
		return errors.New("the transaction is nil: pass one, or send without one through package sendonly")
	}
	s, err := o.sender.Build(ctx, kind, to, msg, collect.Apply(opts))
	if err == nil {
		err = o.inbox.Check(s)
	}
	if err != nil {
		return err
	}
	return o.inbox.Add(ctx, o.inbox.Pool.In(tx), s)
}

// Close sends the messages that this outbox has committed, and stops the relay. An error
// means that some are still in the table: the back end has refused them ([ErrRefused]), or
// the time of [WithCloseWait] has passed and they wait for the next relay.
func (o *Outbox[Tx]) Close() error {
	o.isClosed.Store(true)
	return o.close()
}
