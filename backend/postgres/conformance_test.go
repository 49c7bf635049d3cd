package postgres_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/claimcheck/claimchecktest"
	blobs "github.com/sagabus/sagabus/claimcheck/postgres"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/persistencetest"
	rows "github.com/sagabus/sagabus/persistence/postgres"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/transport"
	queues "github.com/sagabus/sagabus/transport/postgres"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var processes atomic.Int64

// apart returns a URL that shares no pool and no wake-ups, as another process's would.
func apart(url string) string { return fmt.Sprint(url, "&application_name=process", processes.Add(1)) }

func openQueues(t *testing.T, url string) transport.Transport {
	t.Helper()
	opened, err := queues.Open(t.Context(), url, transport.Settings{})
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func openStore(t *testing.T, url string) persistence.Store {
	t.Helper()
	opened, err := rows.Open(t.Context(), url, persistence.Settings{})
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func openBlobs(t *testing.T, url string) claimcheck.Store {
	t.Helper()
	opened, err := blobs.Open(t.Context(), url, claimcheck.Settings{})
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func TestConformance(t *testing.T) {
	t.Parallel()
	// The drivers must not depend on any of these defaults.
	server := pgtest.Start(t, "fsync=off", "default_transaction_isolation=serializable", "timezone=Asia/Kathmandu", "search_path=nowhere")
	for name, url := range map[string]string{
		"direct":                        server.NewDatabase(t),
		"pgbouncer and two connections": server.Bouncer(t, server.NewDatabase(t)) + "&pool_max_conns=2&schema=Other_Name",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			transporttest.Run(t, func(t *testing.T) transport.Transport { return openQueues(t, url) }, transporttest.Options{})
			transporttest.RunJoiner(t, func(t *testing.T) (transport.Transport, persistence.Store) {
				return openQueues(t, url), openStore(t, url)
			})
			persistencetest.Run(t, func(t *testing.T) persistence.Store { return openStore(t, url) })
			claimchecktest.Run(t, func(t *testing.T) claimcheck.Store { return openBlobs(t, url) })
		})
	}
}
