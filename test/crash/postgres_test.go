//go:build linux

package crash

import (
	"strings"
	"testing"
	"time"

	_ "github.com/sagabus/sagabus/backend/postgres"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

// An immediate shutdown loses every commit that did not wait for the disk. With
// these settings that is every commit for which the driver did not ask to wait.
func onPostgres(t *testing.T, w *weather) site {
	server := postgres.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	address := testserver.Addr(server.Port)
	return site{
		url: strings.Replace(server.URL, address, w.proxy(t, address), 1), directURL: server.URL,
		lease: time.Second, faultSpacing: 200, faultsPerRound: 20, interrupt: restart(server),
	}
}
