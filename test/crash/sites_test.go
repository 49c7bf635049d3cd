//go:build linux

package crash

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/claimcheck/redis"
	"github.com/sagabus/sagabus/internal/message/seam"
	_ "github.com/sagabus/sagabus/persistence/redis"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/test/testserver/redis"
	"github.com/sagabus/sagabus/test/testserver/servicebus"
	"github.com/sagabus/sagabus/transport"
	_ "github.com/sagabus/sagabus/transport/rabbitmq"
	_ "github.com/sagabus/sagabus/transport/redis"
	_ "github.com/sagabus/sagabus/transport/servicebus"
)

// site is a running back end, with the faults that it can have.
type site struct {
	// url leads through the faults, and directURL past them.
	url, directURL, storeURL string
	lease                    time.Duration
	// tidyEvery, if set, replaces the usual time between rounds of housekeeping.
	tidyEvery time.Duration
	// moreRetention is added to the retention period where copies are held up for longest.
	moreRetention time.Duration
	// faultSpacing is zero where there is no network.
	faultSpacing int
	// faultsPerRound, if set, replaces the usual number.
	faultsPerRound int
	// interrupt takes the server away for a while.
	interrupt func(time.Duration)
	disk      *disk
	// hiddenQueues hold delayed messages. A back end that has them cannot count
	// every message.
	hiddenQueues []string
}

var sites = []struct {
	name  string
	start func(*testing.T, *weather) site
}{
	{"sqlite", onSQLite},
	{"postgres", onPostgres},
	{"azure", onAzurite},
	{"redis", onRedis},
	{"rabbitmq", onRabbitMQ},
	{"servicebus", onServiceBus},
}

func onSQLite(t *testing.T, _ *weather) site {
	d := newDisk(t)
	return site{url: sqliteIn(d.dir), directURL: sqliteIn(d.dir), lease: time.Second, disk: d}
}

// Azurite loses recent writes when it is killed, so it only becomes unreachable.
func onAzurite(t *testing.T, w *weather) site {
	server := azurite.Start(t)
	guard := azureguard.Before(t, server)
	guard.SetFaults(w.overHTTP)
	return site{
		url: guard.URL, directURL: server.URL, lease: 2 * time.Second, tidyEvery: 3 * time.Second, faultSpacing: 80,
		moreRetention: 150 * time.Second, // a busy emulator has let a copy lose its leases for two minutes
		interrupt: func(d time.Duration) {
			guard.SetDown(true)
			time.Sleep(d)
			guard.SetDown(false)
		},
	}
}

func onRedis(t *testing.T, w *weather) site {
	server := redis.Start(t)
	url := "redis://" + w.proxy(t, testserver.Addr(server.Port))
	return site{url: url, directURL: server.URL, lease: time.Second, faultSpacing: 160, interrupt: restart(server.Process)}
}

func onRabbitMQ(t *testing.T, w *weather) site {
	server := rabbitmq.Start(t)
	declareQueues(t, server)
	s := site{
		// Missed heartbeats are what ends the leases of a paused worker.
		url:       strings.Replace(server.URL, server.Addr, w.proxy(t, server.Addr), 1) + "?heartbeat=2",
		directURL: server.URL, storeURL: sqliteIn(t.TempDir()),
		lease: time.Second, faultSpacing: 240, interrupt: restart(server.Process),
	}
	for level := 6; level <= 16; level++ {
		s.hiddenQueues = append(s.hiddenQueues, fmt.Sprintf("sagabus.delay.v1.%02d", level))
	}
	return s
}

// declareQueues makes every queue beforehand, since RabbitMQ 3.10 does not
// recover a quorum queue that was declared just before it was killed.
func declareQueues(t *testing.T, server *rabbitmq.Server) {
	b, err := backend.Open(t.Context(), server.URL+"?delays=prepare")
	must(t, err)
	defer b.Close()
	for _, queue := range []string{transfers, accounts, statements, transfers + "-poison", accounts + "-poison", statements + "-poison"} {
		receiver, err := seam.Open(b).Transport.Listen(t.Context(), queue, transport.ListenOptions{})
		must(t, err)
		must(t, receiver.Close())
	}
	must(t, server.SyncQueues())
}

// The stand-in keeps its queues in memory, so it is never restarted.
func onServiceBus(t *testing.T, w *weather) site {
	server := servicebus.StartPeer(t)
	return site{
		url:       strings.Replace(server.URL, server.Addr, w.proxy(t, server.Addr), 1),
		directURL: server.URL, storeURL: sqliteIn(t.TempDir()),
		lease: 5 * time.Second, // the shortest lock that Service Bus has
		// Every second fault is a cut, and opening a worker's links takes hundreds of
		// reads. A connection must outlive that for any work to get done.
		faultSpacing: 600,
		// Each round also opens a link to the jobs' poison queue.
		tidyEvery: 3 * time.Second,
	}
}

func restart(server interface {
	Kill()
	Restart()
}) func(time.Duration) {
	return func(d time.Duration) {
		server.Kill()
		time.Sleep(d)
		server.Restart()
	}
}
