package peers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	watermillsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/outbox"
	"github.com/sagabus/sagabus/outbox/pgxdb"
	"github.com/sagabus/sagabus/test/internal/workload"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/transport"
)

var outboxRows = []row{
	{"outbox-send", false, onPostgres, []contender{{"Sagabus", 20_000, ourSendInTx(outbox.WithoutRelay())}, {"River", 20_000, riverInsertTx}, {"Sagabus, while it relays", 20_000, ourSendInTx()}}},
	{"outbox-wake", true, onPostgres, []contender{{"Sagabus", 100, commitToHandler}}},
	{"outbox-relay", false, onPostgres, []contender{{"Sagabus", 100_000, relayToPostgres}, {"Watermill", 5_000, forwardToPostgres}}},
	{"outbox-relay-alone", false, onPostgres, []contender{{"Sagabus", 100_000, relayToNowhere}, {"Watermill", 30_000, forwardToNowhere}}},
	{"outbox-depth", false, onPostgres, []contender{{"1,000,000 rows", 1_000_000, relayToPostgres}, {"100,000 rows", 100_000, relayToPostgres}}},
}

func openOutbox(t *testing.T, b *backend.Backend, pool *pgxpool.Pool, opts ...outbox.Option) *outbox.Outbox[pgx.Tx] {
	o, err := outbox.Open(t.Context(), b, pgxdb.New(pool), opts...)
	workload.Must(t, err)
	t.Cleanup(func() { workload.Must(t, o.Close()) })
	return o
}

// inTransactions times n transactions that hold one call each.
func inTransactions(t *testing.T, pool *pgxpool.Pool, n int, call func(pgx.Tx, workload.Message) error) workload.Result {
	return workload.Timed(n, func() {
		workload.Parallel(t, n, func(i int) error {
			return pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return call(tx, workload.NewMessage(i)) })
		})
	})
}

func ourSendInTx(opts ...outbox.Option) run {
	return func(t *testing.T, _ string, n int) workload.Result {
		url := newDatabase(t)
		b, pool := openOnPostgres(t, url), newPool(t, url)
		o := openOutbox(t, b, pool, opts...)
		result := inTransactions(t, pool, n, func(tx pgx.Tx, m workload.Message) error { return o.Send(t.Context(), tx, m, workload.Inbox) })
		workload.Must(t, o.Close())
		expectCount(t, url, "(SELECT FROM sagabus_outbox UNION ALL SELECT FROM sagabus.messages) everywhere", n)
		return result
	}
}

func riverInsertTx(t *testing.T, _ string, n int) workload.Result {
	url := newDatabase(t)
	client := riverOnPostgres(t, url, &river.Config{}, 0, nil)
	result := inTransactions(t, newPool(t, url), n, func(tx pgx.Tx, m workload.Message) error {
		_, err := client.InsertTx(t.Context(), tx, riverJob(m), nil)
		return err
	})
	expectCount(t, url, "river_job", n)
	return result
}

// commitToHandler returns the median time from the start of a commit to that of the handler.
func commitToHandler(t *testing.T, _ string, n int) workload.Result {
	url, handled := newDatabase(t), make(chan time.Time, 1)
	b, pool := openOnPostgres(t, url), newPool(t, url)
	o := openOutbox(t, b, pool)
	startInbox(t, b, func() { handled <- time.Now() })
	times := make([]time.Duration, n)
	for i := range times {
		time.Sleep(100 * time.Millisecond) // until the relay and the service are idle
		var committing time.Time
		workload.Must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			err := o.Send(t.Context(), tx, workload.NewMessage(i), workload.Inbox)
			time.Sleep(time.Duration(i%20) * time.Millisecond) // the rest of the transaction
			committing = time.Now()
			return err
		}))
		select {
		case at := <-handled:
			times[i] = at.Sub(committing)
		case <-time.After(time.Minute):
			t.Fatal("a message was not handled")
		}
	}
	slices.Sort(times)
	return workload.Result{Count: 1, Took: times[n/2]}
}

// relayBacklog fills the table with numbered copies of a row that was really written, and
// times a relay from its start until the table is empty.
func relayBacklog(t *testing.T, b *backend.Backend, n int) workload.Result {
	url := newDatabase(t)
	pool := newPool(t, url)
	writer := openOutbox(t, b, pool, outbox.WithoutRelay())
	inTransactions(t, pool, 1, func(tx pgx.Tx, m workload.Message) error { return writer.Send(t.Context(), tx, m, workload.Inbox) })
	pgtest.Do(t, url, fmt.Sprintf(`INSERT INTO sagabus_outbox (created_at, writer, size, bus, destination, message_type, record)
		SELECT created_at, writer, size, bus, destination, message_type, convert_to(replace(convert_from(record, 'UTF8'), '"id":"', '"id":"' || n), 'UTF8')
		FROM (SELECT * FROM sagabus_outbox OFFSET 0) written, generate_series(1, %d) n`, n-1))
	pgtest.Do(t, url, "CHECKPOINT")
	return workload.Timed(n, func() {
		openOutbox(t, b, pool)
		for isLeft := true; isLeft; time.Sleep(5 * time.Millisecond) {
			workload.Must(t, pool.QueryRow(t.Context(), "SELECT max(id) IS NOT NULL FROM sagabus_outbox").Scan(&isLeft))
		}
	})
}

func relayToPostgres(t *testing.T, _ string, n int) workload.Result {
	b := openOnPostgres(t, newDatabase(t))
	result := relayBacklog(t, b, n)
	workload.Expect(t, "queued messages", workload.Depth(t, b, workload.Inbox), n)
	return result
}

// nowhere counts what either library sends, and drops it.
type nowhere struct {
	transport.Transport
	count atomic.Int64
}

func (*nowhere) Limits() transport.Limits { return transport.Limits{MaxBytes: 1 << 20} }
func (*nowhere) Close() error             { return nil }

func (s *nowhere) Send(_ context.Context, msgs []transport.Message) error {
	s.count.Add(int64(len(msgs)))
	return nil
}

func (s *nowhere) Publish(_ string, msgs ...*message.Message) error {
	s.count.Add(int64(len(msgs)))
	return nil
}

func relayToNowhere(t *testing.T, _ string, n int) workload.Result {
	sink := &nowhere{}
	result := relayBacklog(t, backend.New(sink, nil, nil, backend.WithLogger(workload.Warnings(t))), n)
	workload.Expect(t, "sent messages", int(sink.count.Load()), n)
	return result
}

var watermillSchema = watermillsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}

func watermillPublisher(t *testing.T, pool *pgxpool.Pool) message.Publisher {
	publisher, err := watermillsql.NewPublisher(watermillsql.BeginnerFromPgx(pool),
		watermillsql.PublisherConfig{SchemaAdapter: watermillSchema, AutoInitializeSchema: true}, watermill.NopLogger{})
	workload.Must(t, err)
	return publisher
}

// counted passes messages on, and counts those that have left.
type counted struct {
	message.Publisher
	count atomic.Int64
}

func (c *counted) Publish(topic string, msgs ...*message.Message) error {
	err := c.Publisher.Publish(topic, msgs...)
	if err == nil {
		c.count.Add(int64(len(msgs)))
	}
	return err
}

func forwardBacklog(t *testing.T, to message.Publisher, n int) workload.Result {
	url, out := newDatabase(t), &counted{Publisher: to}
	pool := newPool(t, url)
	writer := forwarder.NewPublisher(watermillPublisher(t, pool), forwarder.PublisherConfig{ForwarderTopic: "outbox"})
	backlog := make([]*message.Message, n)
	for i := range backlog {
		body, err := json.Marshal(workload.NewMessage(i))
		workload.Must(t, err)
		backlog[i] = message.NewMessage(watermill.NewUUID(), body)
	}
	for batch := range slices.Chunk(backlog, 1000) {
		workload.Must(t, writer.Publish("inbox", batch...))
	}
	pgtest.Do(t, url, "ANALYZE")
	pgtest.Do(t, url, "CHECKPOINT")
	subscriber, err := watermillsql.NewSubscriber(watermillsql.BeginnerFromPgx(pool), watermillsql.SubscriberConfig{
		SchemaAdapter: watermillSchema, OffsetsAdapter: watermillsql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true, PollInterval: time.Millisecond,
	}, watermill.NopLogger{})
	workload.Must(t, err)
	f, err := forwarder.NewForwarder(subscriber, out, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: "outbox"})
	workload.Must(t, err)
	ended := make(chan error, 1)
	result := workload.Timed(n, func() {
		go func() { ended <- f.Run(context.Background()) }()
		workload.Await(t, "forwarded messages", n, func() int { return int(out.count.Load()) })
	})
	workload.Must(t, errors.Join(f.Close(), <-ended))
	return result
}

func forwardToPostgres(t *testing.T, _ string, n int) workload.Result {
	url := newDatabase(t)
	result := forwardBacklog(t, watermillPublisher(t, newPool(t, url)), n)
	expectCount(t, url, "watermill_inbox", n)
	return result
}

func forwardToNowhere(t *testing.T, _ string, n int) workload.Result {
	return forwardBacklog(t, &nowhere{}, n)
}
