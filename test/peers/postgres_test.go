package peers

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/backend/postgres"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

var (
	poolSize   = flag.Int("pool", 20, "the connections in each library's PostgreSQL pool")
	statements = flag.Bool("statements", false, "print PostgreSQL's costliest statements after each run, which slows the run")
	snapshot   = flag.Duration("snapshot", 10*time.Minute, "how long the row snapshot-postgres runs")
)

var postgresRows = []row{
	{"orders-postgres", false, onPostgres, []contender{usOnPostgres(8000, workload.Orders), {"DBOS", 2000, dbosOnPostgres}}},
	{"send-postgres", false, onPostgres, []contender{usOnPostgres(50_000, workload.Send), {"River", 10_000, riverSendOnPostgres}}},
	{"consume-postgres", false, onPostgres, []contender{
		usOnPostgres(50_000, workload.Consume),
		{"River, 64 workers", 50_000, riverConsumeOnPostgres(64)},
		{"River, 500 workers", 50_000, riverConsumeOnPostgres(500)},
		{"River, 2,000 workers", 50_000, riverConsumeOnPostgres(2000)},
	}},
	{"wake-postgres", true, onPostgres, []contender{{"Sagabus", 100, ourWake}, {"River", 100, riverWake}}},
	{"depth-postgres", false, onPostgres, []contender{{"1,000,000 queued", 1_000_000, drainDepth}, {"100,000 queued", 100_000, drainDepth}}},
	{"snapshot-postgres", false, onPostgres, underSnapshot()},
}

// database is the server of the row that is running.
var database *pgtest.Server

func onPostgres(t *testing.T) string {
	settings := []string{"fsync=on", "synchronous_commit=on", "max_connections=300"}
	if *statements {
		settings = append(settings, "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track=all")
	}
	database = pgtest.Start(t, settings...)
	return database.URL
}

// newDatabase gives a run an empty database, and leaves the next no vacuum or
// checkpoint to pay for.
func newDatabase(t *testing.T) string {
	url := database.NewDatabase(t)
	pgtest.Do(t, url, "CHECKPOINT")
	t.Cleanup(func() {
		if *statements {
			fmt.Printf("%s: milliseconds, calls, rows, pages, statement\n%s\n", t.Name(), pgtest.Do(t, url, costliestStatements))
		}
		pgtest.Do(t, database.URL, "DROP DATABASE "+pgtest.Do(t, url, "SELECT current_database()")+" WITH (FORCE)")
	})
	return url
}

const costliestStatements = `CREATE EXTENSION pg_stat_statements;
	SELECT string_agg(line, E'\n') FROM (
		SELECT format('%8s %8s %9s %10s  %s', round(total_exec_time), calls, rows, shared_blks_hit + shared_blks_read,
			left(regexp_replace(query, '\s+', ' ', 'g'), 110))
		FROM pg_stat_statements WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY total_exec_time DESC LIMIT 15) top(line)`

func newPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(context.Background(), fmt.Sprintf("%s&pool_max_conns=%d", url, *poolSize))
	workload.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func openOnPostgres(t *testing.T, url string) *backend.Backend {
	b, err := postgres.Open(t.Context(), newPool(t, url), backend.WithLogger(workload.Warnings(t)))
	workload.Must(t, err)
	t.Cleanup(func() { workload.Must(t, b.Close()) })
	return b
}

func usOnPostgres(n int, work func(testing.TB, *backend.Backend, int) workload.Result) contender {
	return contender{"Sagabus", n, func(t *testing.T, _ string, n int) workload.Result {
		return work(t, openOnPostgres(t, newDatabase(t)), n)
	}}
}

func expectCount(t *testing.T, url, from string, want int) {
	got, err := strconv.Atoi(pgtest.Do(t, url, "SELECT count(*) FROM "+from))
	workload.Must(t, err)
	workload.Expect(t, from, got, want)
}

// timeWake returns the median time from the start of a send to that of its handler.
func timeWake(t *testing.T, n int, send func() error, handled <-chan struct{}) workload.Result {
	return workload.Alone(n, func() {
		workload.Must(t, send())
		select {
		case <-handled:
		case <-time.After(time.Minute):
			t.Fatal("a message was not handled")
		}
	})
}

// Back ends on different pools share nothing but the server, as two processes would.
func ourWake(t *testing.T, _ string, n int) workload.Result {
	url, handled := newDatabase(t), make(chan struct{}, 1)
	startInbox(t, openOnPostgres(t, url), func() { handled <- struct{}{} })
	client := sendonly.New(openOnPostgres(t, url))
	return timeWake(t, n, func() error { return client.Send(t.Context(), workload.NewMessage(0), workload.Inbox) }, handled)
}

func startInbox(t *testing.T, b *backend.Backend, handle func()) {
	c := workload.Container(b, workload.Inbox)
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, workload.Message) error {
		handle()
		return nil
	})
	workload.Must(t, c.Start(t.Context()))
	t.Cleanup(func() { workload.Must(t, c.Stop(context.Background())) })
}

// drainDepth fills the queue with numbered copies of a message that was really sent.
func drainDepth(t *testing.T, _ string, n int) workload.Result {
	url := newDatabase(t)
	b := openOnPostgres(t, url)
	workload.Must(t, sendonly.New(b).Send(t.Context(), workload.NewMessage(0), workload.Inbox))
	pgtest.Do(t, url, fmt.Sprintf(`INSERT INTO sagabus.messages (queue, due_at, body)
		SELECT queue, clock_timestamp(), convert_to(replace(replace(wire, '"number":0', '"number":' || n), '"id":"', '"id":"' || n), 'UTF8')
		FROM (SELECT queue, convert_from(body, 'UTF8') FROM sagabus.messages OFFSET 0) sent(queue, wire), generate_series(1, %d) n`, n-1))
	pgtest.Do(t, url, "CHECKPOINT")
	return workload.Drain(t, b, n)
}

// underSnapshot makes two contenders of one run, which the first to be asked makes.
func underSnapshot() []contender {
	var waiting *[2]workload.Result
	tenth := func(i int) run {
		return func(t *testing.T, _ string, _ int) workload.Result {
			results := waiting
			if waiting = nil; results == nil {
				first, last := loadUnderSnapshot(t)
				results = &[2]workload.Result{first, last}
				waiting = results
			}
			return results[i]
		}
	}
	return []contender{{"the last tenth", 1, tenth(1)}, {"the first tenth", 1, tenth(0)}}
}

// loadUnderSnapshot sends and handles as fast as it can, with a short queue, while
// vacuum can remove nothing. It returns what was handled at the start and at the end.
func loadUnderSnapshot(t *testing.T) (first, last workload.Result) {
	url := newDatabase(t)
	b := openOnPostgres(t, url)
	old, err := newPool(t, url).BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	workload.Must(t, err)
	defer func() { workload.Must(t, old.Rollback(t.Context())) }()
	_, err = old.Exec(t.Context(), "SELECT count(*) FROM sagabus.messages")
	workload.Must(t, err)

	var sent, handled atomic.Int64
	queued := make(chan struct{}, 1000)
	startInbox(t, b, func() {
		handled.Add(1)
		<-queued
	})
	client := sendonly.New(b)
	for i := range 10 {
		began, before := time.Now(), handled.Load()
		workload.Parallel(t, workload.Workers, func(int) (err error) {
			for err == nil && time.Since(began) < time.Duration(float64(*snapshot)**scale/10) {
				queued <- struct{}{}
				err = client.Send(t.Context(), workload.NewMessage(int(sent.Add(1))), workload.Inbox)
			}
			return err
		})
		if last = (workload.Result{Count: int(handled.Load() - before), Took: time.Since(began)}); i == 0 {
			first = last
		}
		t.Logf("tenth %d: %.0f messages a second", i+1, last.Rate())
	}
	workload.Await(t, "handled messages", int(sent.Load()), func() int { return int(handled.Load()) })
	workload.Expect(t, "handled messages", int(handled.Load()), int(sent.Load()))
	return first, last
}
