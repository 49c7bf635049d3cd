// Package servicebus starts the stand-in for Azure Service Bus that lives in
// test/servicebuspeer. It keeps its queues in memory, so it cannot be restarted.
package servicebus

import (
	"crypto/rand"
	"os"
	"strconv"
	"testing"

	"github.com/sagabus/sagabus/test/testserver"
)

// Server is a namespace for a test.
type Server struct {
	// URL is a connection string with the Manage right.
	URL string
	// Addr is the stand-in's host and port, and Key its shared access key, which
	// it also takes as an Entra token. A real namespace leaves both empty.
	Addr, Key string
}

// Start returns the namespace whose connection string is in
// SAGABUS_TEST_SERVICEBUS_URL, or else a stand-in.
func Start(tb testing.TB) *Server {
	tb.Helper()
	if url := os.Getenv("SAGABUS_TEST_SERVICEBUS_URL"); url != "" {
		return &Server{URL: url}
	}
	return StartPeer(tb)
}

// StartPeer runs a stand-in on loopback until the test ends.
func StartPeer(tb testing.TB) *Server {
	tb.Helper()
	script := testserver.Require(tb, "SAGABUS_TEST_SERVICEBUS_PEER", "the Service Bus stand-in")
	port, key := testserver.FreePort(tb), rand.Text()
	peer := testserver.Start(tb, testserver.Command{
		Path:  "node",
		Args:  []string{script, strconv.Itoa(port), key},
		Ready: testserver.Listening(port),
	})
	tb.Cleanup(func() {
		if output := peer.Output(); tb.Failed() && output != "" {
			tb.Log("the stand-in wrote:\n" + output)
		}
	})
	addr := testserver.Addr(port)
	return &Server{
		URL:  "Endpoint=sb://" + addr + ";SharedAccessKeyName=manage;SharedAccessKey=" + key + ";UseDevelopmentEmulator=true",
		Addr: addr,
		Key:  key,
	}
}
