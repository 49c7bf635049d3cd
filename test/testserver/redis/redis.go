// Package redis runs Redis for tests: alone, with TLS, behind a Sentinel or as
// a cluster.
package redis

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sagabus/sagabus/test/testserver"
)

// Server is one Redis process. Kill and Restart keep its port and data.
type Server struct {
	*testserver.Process
	URL  string
	Port int
	tb   testing.TB
}

// Start runs a server that flushes every write to disk. The arguments, such as
// "--appendonly", "no", override that.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return start(tb, append([]string{"--save", "", "--appendonly", "yes", "--appendfsync", "always"}, args...))
}

func start(tb testing.TB, args []string) *Server {
	tb.Helper()
	path := testserver.Require(tb, "SAGABUS_TEST_REDIS", "Redis")
	port := testserver.FreePort(tb)
	process := testserver.Start(tb, testserver.Command{
		Path:  path,
		Args:  append(args, "--bind", "127.0.0.1", "--port", strconv.Itoa(port)),
		Dir:   tb.TempDir(),
		Ready: func() error { return loaded(port) },
	})
	return &Server{Process: process, URL: "redis://" + testserver.Addr(port), Port: port, tb: tb}
}

// loaded passes once the server has read its data, or asks for a password.
func loaded(port int) error {
	conn, err := net.Dial("tcp", testserver.Addr(port))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	fmt.Fprint(conn, "PING\r\n")
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(answer, "+PONG") && !strings.HasPrefix(answer, "-NOAUTH") {
		return fmt.Errorf("PING was answered with %q", answer)
	}
	return err
}

// Do runs a command on a connection of its own, and returns the answer as text.
// An error fails the test.
func (s *Server) Do(args ...any) string {
	s.tb.Helper()
	client := goredis.NewClient(&goredis.Options{Addr: testserver.Addr(s.Port), Protocol: 2, ReadTimeout: time.Minute})
	defer client.Close()
	answer, err := client.Do(context.Background(), args...).Result()
	if err != nil {
		s.tb.Fatalf("redis %v: %v", args, err)
	}
	return fmt.Sprint(answer)
}

// Await repeats a command until its answer contains the text.
func (s *Server) Await(text string, args ...any) {
	s.tb.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(25 * time.Millisecond) {
		answer := s.Do(args...)
		if strings.Contains(answer, text) {
			return
		}
		if time.Now().After(deadline) {
			s.tb.Fatalf("redis %v never answered %q, but:\n%s", args, text, answer)
		}
	}
}
