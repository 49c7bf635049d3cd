// Package testserver runs real servers on loopback for tests. Its subpackages
// each know one server.
package testserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync"
	"testing"
)

// Require returns the variable that locates a server's program. Without it the
// test is skipped, or fails when CI=true.
func Require(tb testing.TB, variable, what string) string {
	tb.Helper()
	value := os.Getenv(variable)
	if value != "" {
		return value
	}
	if os.Getenv("CI") == "true" {
		tb.Fatalf("%s is required in CI, but %s is not set: use test/run", what, variable)
	}
	notice := fmt.Sprintf("skipping %s: %s is not set; test/run installs the server and sets it", what, variable)
	// go test shows a passing package's output only with -v, so tell the terminal.
	if _, told := skipsTold.LoadOrStore(variable, true); !told && !testing.Verbose() {
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			fmt.Fprintln(terminal, notice)
			terminal.Close()
		}
	}
	tb.Skip(notice)
	return ""
}

var skipsTold sync.Map

// Ports come from below the range that systems give to outgoing connections,
// so that no client takes the port of a server while it restarts.
const firstPort, portCount = 10100, 14000

var portsGiven sync.Map

// FreePort returns a loopback port that nothing listens on and that this
// process has not been given before.
func FreePort(tb testing.TB) int {
	tb.Helper()
	var err error
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		if _, given := portsGiven.LoadOrStore(port, true); given {
			continue
		}
		var l net.Listener
		if l, err = net.Listen("tcp", Addr(port)); err == nil {
			l.Close()
			return port
		}
	}
	tb.Fatalf("no free loopback port: %v", err)
	return 0
}

// Addr returns the loopback address of a port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Listening returns a readiness check that passes once every port accepts
// connections.
func Listening(ports ...int) func() error {
	return func() error {
		for _, port := range ports {
			conn, err := net.Dial("tcp", Addr(port))
			if err != nil {
				return err
			}
			conn.Close()
		}
		return nil
	}
}
