// Package mariadb runs MariaDB for tests.
package mariadb

import (
	"database/sql"
	"fmt"
	"io"
	"log"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/sagabus/sagabus/test/testserver"
)

// The driver would print each connection that a test breaks on purpose.
func init() { _ = mysql.SetLogger(log.New(io.Discard, "", 0)) }

// Server is one MariaDB server. Kill and Restart keep its port and data. It has no
// accounts, and lets anyone do anything.
type Server struct {
	*testserver.Process
	Port      int
	databases atomic.Int64
}

// Start runs a server with MariaDB's defaults, which flush every commit to disk.
// Settings, such as "--innodb-flush-log-at-trx-commit=2", override them.
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	path := testserver.Require(tb, "SAGABUS_TEST_MARIADB", "MariaDB")
	dir := testserver.UnprivilegedDir(tb)
	s := &Server{Port: testserver.FreePort(tb)}
	args := append([]string{
		"--no-defaults", "--basedir=" + filepath.Dir(filepath.Dir(path)), "--datadir=" + dir, "--tmpdir=" + dir, "--socket=" + filepath.Join(dir, "socket"),
		"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(s.Port), "--skip-grant-tables", "--skip-name-resolve", "--innodb-use-native-aio=0",
	}, settings...)
	s.Process = testserver.Start(tb, testserver.Command{Path: path, Args: args, Dir: dir, Unprivileged: true, Ready: func() error { return s.do("SELECT 1") }})
	return s
}

// WriteOut stops the server cleanly and starts it again. Until a new server has written
// its first pages out, it cannot recover from a kill.
func (s *Server) WriteOut(tb testing.TB) {
	tb.Helper()
	if err := s.Signal(syscall.SIGTERM); err != nil {
		tb.Fatal(err)
	}
	<-s.Exited()
	s.Restart()
}

func (s *Server) dsn(database string) string {
	return "root@tcp(" + testserver.Addr(s.Port) + ")/" + database
}

func (s *Server) do(statement string) error {
	db, err := sql.Open("mysql", s.dsn(""))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}

// NewDatabase creates an empty database and returns its name for the driver "mysql".
func (s *Server) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	if err := s.do("CREATE DATABASE " + name); err != nil {
		tb.Fatal(err)
	}
	return s.dsn(name)
}
