package testserver_test

import (
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/test/testserver"
)

// play runs this test binary again, as a server or as a test that starts one.
func play(t *testing.T, role string, port int) *testserver.Process {
	return testserver.Start(t, testserver.Command{
		Path: os.Args[0], Args: []string{"-test.run=^TestAServerDiesWithAKilledTest$"},
		Env:   []string{"TESTSERVER_ROLE=" + role + " " + strconv.Itoa(port), "TMPDIR=" + t.TempDir()},
		Ready: testserver.Listening(port),
	})
}

func TestAServerDiesWithAKilledTest(t *testing.T) {
	if role, number, ok := strings.Cut(os.Getenv("TESTSERVER_ROLE"), " "); ok {
		port, _ := strconv.Atoi(number)
		if role == "test" {
			play(t, "server", port)
		} else if l, err := net.Listen("tcp", testserver.Addr(port)); err == nil {
			defer l.Close()
		}
		time.Sleep(2 * time.Minute)
		return
	}
	port := testserver.FreePort(t)
	if err := play(t, "test", port).Signal(os.Kill); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); testserver.Listening(port)() == nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server still runs")
		}
	}
}

func TestAKilledServerRestartsOnItsPort(t *testing.T) {
	port := testserver.FreePort(t)
	server := play(t, "server", port)
	server.Kill()
	if _, refused := errors.AsType[*net.OpError](testserver.Listening(port)()); !refused {
		t.Fatal("the server still runs")
	}
	server.Restart()
	if err := testserver.Listening(port)(); err != nil {
		t.Fatal(err)
	}
}
