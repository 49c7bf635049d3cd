package postgres_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/backend/postgres"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/testserver"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/transport"
)

// midway returns a hook for a shop, and a function that makes trouble while the
// shop's first payments are running.
func midway() (during func(), strike func(trouble func())) {
	reached, over := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(reached) })
	during = func() {
		arrive()
		<-over
	}
	return during, func(trouble func()) {
		defer close(over)
		<-reached
		trouble()
	}
}

func TestARestartLosesNothingAndSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	during, strike := midway()
	s := openShop(t, open(t, server.URL), during)
	s.place(50)
	strike(server.Kill)
	server.Restart()
	s.finish()
}

func TestKilledConnectionsLoseNothingAndSpendNoAttempt(t *testing.T) {
	t.Parallel()
	url := pgtest.Start(t, "fsync=off").URL
	during, strike := midway()
	s := openShop(t, open(t, url), during)
	s.place(50)
	kill := func() {
		pgtest.Do(t, url, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'sagabus'`)
	}
	strike(kill)
	for range 5 {
		kill()
	}
	s.finish()
	awaitValue(t, url, `SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'`, "1")
}

func TestAFailoverThatLeavesTheOldServerReadOnlyIsFollowed(t *testing.T) {
	t.Parallel()
	old := pgtest.Start(t, "fsync=off")
	standby := old.Standby(t)
	// The old server stays first in the URL, and keeps its connections.
	both := strings.Replace(old.URL, "/postgres?", ","+testserver.Addr(standby.Port)+"/postgres?", 1)
	during, strike := midway()
	s := openShop(t, open(t, both), during)
	s.place(50)
	strike(func() {
		pgtest.Do(t, old.URL, `ALTER SYSTEM SET default_transaction_read_only = on`)
		pgtest.Do(t, old.URL, `SELECT pg_reload_conf()`)
		awaitValue(t, old.URL, `SHOW transaction_read_only`, "on")
		awaitValue(t, old.URL, `SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL`, "0")
		awaitValue(t, standby.URL, fmt.Sprintf(`SELECT pg_last_wal_replay_lsn() >= '%s'`, pgtest.Do(t, old.URL, `SELECT pg_current_wal_lsn()`)), "t")
		expectValue(t, standby.URL, `SELECT pg_promote()`, "t")
	})
	s.finish()
	awaitValue(t, standby.URL, `SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'`, "1")
}

func TestAnExhaustedPoolOfTheUsersBehindPgBouncerOnlyDelays(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off")
	pool, err := pgxpool.New(t.Context(), server.Bouncer(t, server.URL)+"&pool_max_conns=2")
	must(t, err)
	defer pool.Close()
	b, err := postgres.OpenSchema(t.Context(), pool, "mine", logged(t))
	must(t, err)
	during, strike := midway()
	s := openShop(t, b, during)
	s.place(50)
	var taken [2]*pgxpool.Conn
	strike(func() {
		for i := range taken {
			taken[i], err = pool.Acquire(t.Context())
			must(t, err)
		}
	})
	time.Sleep(2500 * time.Millisecond) // until the leases have run out
	for _, conn := range taken {
		conn.Release()
	}
	s.finish()
	must(t, b.Close())
	must(t, pool.Ping(t.Context()))
	expectValue(t, server.URL, `SELECT count(*) > 0 FROM mine.records`, "t")
}

func TestWritesAreDurableOnAServerThatDoesNotWaitForItsDisk(t *testing.T) {
	t.Parallel()
	// Left alone, this server keeps its latest commits in memory for ten seconds.
	server := pgtest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s", "wal_writer_flush_after=1GB", "autovacuum=off")
	part, ctx := persistence.Partition{Table: "table", Name: "part"}, t.Context()
	put := func(key string) []persistence.Op { return []persistence.Op{{Action: persistence.Put, Key: key}} }
	for table, write := range map[string]func(url string) error{
		"messages WHERE queue = 'sent'": func(url string) error { return openQueues(t, url).Send(ctx, []transport.Message{{Queue: "sent"}}) },
		"records WHERE path = 'table/part/row'": func(url string) error {
			_, err := openStore(t, url).Write(ctx, part, put("row"))
			return err
		},
		"messages WHERE queue = 'joint'": func(url string) error {
			j := transport.Joint{Partition: part, Ops: put("step"), Messages: []transport.Message{{Queue: "joint"}}}
			_, err := openQueues(t, url).(transport.Joiner).Commit(ctx, openStore(t, url), j)
			return err
		},
		"blobs WHERE path IS NOT NULL": func(url string) error {
			return openBlobs(t, url).Put(ctx, claimcheck.Key{Container: "container", Name: "blob"}, strings.NewReader("kept"))
		},
	} {
		must(t, write(apart(server.URL)))
		server.Restart()
		expectValue(t, server.URL, "SELECT count(*) FROM sagabus."+table, "1")
	}
}
