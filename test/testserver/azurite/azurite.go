// Package azurite starts the Azure Storage emulator for a test. Azurite accepts
// much that Azure refuses, so most tests should use package azureguard.
package azurite

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/test/testserver"
)

// Server is a running Azurite. Kill and Restart keep its ports and folder, but
// it saves only every few seconds, so a kill loses recent writes.
type Server struct {
	*testserver.Process
	Endpoints
	// URL is a connection string with the account key.
	URL string
}

// Endpoints are the base URLs of an emulated account's services.
type Endpoints struct{ Queue, Table, Blob string }

// ConnectionString signs in to the endpoints with the emulator's account key.
func (e Endpoints) ConnectionString() string {
	return fmt.Sprintf("AccountName=%s;AccountKey=%s;%s", azure.DevelopmentAccount, azure.DevelopmentKey, e.join(";"))
}

func (e Endpoints) join(separator string) string {
	return "QueueEndpoint=" + e.Queue + separator + "TableEndpoint=" + e.Table + separator + "BlobEndpoint=" + e.Blob
}

// Start runs an empty Azurite until the test ends. That takes seconds: share
// one among subtests.
func Start(tb testing.TB) *Server {
	tb.Helper()
	return start(tb, "http")
}

func start(tb testing.TB, scheme string, args ...string) *Server {
	tb.Helper()
	program := testserver.Require(tb, "SAGABUS_TEST_AZURITE", "Azure Storage (Azurite)")
	dir := tb.TempDir()
	args = append(args, "--location", dir, "--disableTelemetry", "--silent")
	s := &Server{}
	var ports []int
	for service, endpoint := range map[string]*string{"queue": &s.Queue, "table": &s.Table, "blob": &s.Blob} {
		port := testserver.FreePort(tb)
		ports = append(ports, port)
		args = append(args, "--"+service+"Host", "127.0.0.1", "--"+service+"Port", strconv.Itoa(port))
		*endpoint = scheme + "://" + testserver.Addr(port) + "/" + azure.DevelopmentAccount
	}
	s.URL = s.ConnectionString()
	s.Process = testserver.Start(tb, testserver.Command{Path: program, Args: args, Dir: dir, Favoured: true, Ready: testserver.Listening(ports...)})
	return s
}
