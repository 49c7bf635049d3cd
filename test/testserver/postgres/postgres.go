// Package postgres runs PostgreSQL for tests, and PgBouncer in front of it.
package postgres

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sagabus/sagabus/test/testserver"
)

// Server is one PostgreSQL cluster. Kill and Restart keep its port and data.
// Every role may sign in without a password.
type Server struct {
	*testserver.Process
	// URL reaches the database "postgres" as the superuser "postgres".
	URL       string
	Port      int
	tb        testing.TB
	path, dir string
	settings  []string
	databases atomic.Int64
}

// Start runs a server with PostgreSQL's defaults, which flush every commit to
// disk. Settings, such as "fsync=off", override them.
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	path := testserver.Require(tb, "SAGABUS_TEST_POSTGRES", "PostgreSQL")
	dir := testserver.UnprivilegedDir(tb)
	initdb := exec.Command(filepath.Join(filepath.Dir(path), "initdb"),
		"--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	initdb.Dir = dir
	testserver.DropRoot(initdb)
	if output, err := initdb.CombinedOutput(); err != nil {
		tb.Fatalf("initdb: %v\n%s", err, output)
	}
	return serve(tb, path, dir, settings)
}

// Standby runs a server that follows this one until pg_promote() is called on it.
// It restarts this one.
func (s *Server) Standby(tb testing.TB) *Server {
	tb.Helper()
	dir := testserver.UnprivilegedDir(tb)
	s.Kill()
	clone := exec.Command("sh", "-c", `cp -a "$0/data" . && touch data/standby.signal`, s.dir)
	clone.Dir = dir
	testserver.DropRoot(clone)
	if output, err := clone.CombinedOutput(); err != nil {
		tb.Fatalf("copying the data: %v\n%s", err, output)
	}
	s.Restart()
	return serve(tb, s.path, dir, append([]string{"primary_conninfo=" + s.URL}, s.settings...))
}

func serve(tb testing.TB, path, dir string, settings []string) *Server {
	tb.Helper()
	s := &Server{Port: testserver.FreePort(tb), tb: tb, path: path, dir: dir, settings: settings}
	s.URL = urlOf(s.Port, "postgres")
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", ""}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	s.Process = testserver.Start(tb, testserver.Command{Path: path, Args: args, Dir: dir, Unprivileged: true, Ready: answers(s.URL)})
	tb.Cleanup(s.Kill)
	return s
}

func urlOf(port int, database string) string {
	return "postgres://postgres@" + testserver.Addr(port) + "/" + database + "?sslmode=disable"
}

// Kill is an immediate shutdown: nothing is flushed, and the next start recovers
// from the log. A SIGKILL would leave the server's children running for a while.
func (s *Server) Kill() {
	if s.Signal(syscall.SIGQUIT) == nil {
		<-s.Exited()
	}
}

// Restart kills the server if it runs, starts it and waits until it has recovered.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	s.Process.Restart()
}

// NewDatabase creates an empty database and returns its URL, which has a query
// that more parameters can be appended to with "&".
func (s *Server) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	Do(tb, s.URL, "CREATE DATABASE "+name)
	return urlOf(s.Port, name)
}

// Do runs statements on a connection of their own, and returns the first value
// of the last result as text, if there is one. An error fails the test.
func Do(tb testing.TB, url, sql string) string {
	tb.Helper()
	value, err := Try(url, sql)
	if err != nil {
		tb.Fatalf("%.200s: %v", sql, err)
	}
	return value
}

// Try is [Do] for statements that may fail.
func Try(url, sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

func answers(url string) func() error {
	return func() error {
		_, err := Try(url, "SELECT 1")
		return err
	}
}

// Bouncer runs PgBouncer in transaction mode in front of the database at a URL
// of this server, and returns the URL that goes through it.
func (s *Server) Bouncer(tb testing.TB, url string) string {
	tb.Helper()
	path := testserver.Require(tb, "SAGABUS_TEST_PGBOUNCER", "PgBouncer")
	target, err := pgconn.ParseConfig(url)
	if err != nil {
		tb.Fatal(err)
	}
	dir, port := testserver.UnprivilegedDir(tb), testserver.FreePort(tb)
	// Few server connections, taken in turn, so that a client seldom meets the same one twice.
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
max_client_conn = 500
`, s.Port, target.User, port)
	if err := os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		tb.Fatal(err)
	}
	pooled := urlOf(port, target.Database)
	testserver.Start(tb, testserver.Command{Path: path, Args: []string{"pgbouncer.ini"}, Dir: dir, Unprivileged: true, Ready: answers(pooled)})
	return pooled
}
