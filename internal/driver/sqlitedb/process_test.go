package sqlitedb

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// childPath is set in a process that a test started to run that same test.
var childPath = os.Getenv("SQLITEDB_CHILD_PATH")

func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), "SQLITEDB_CHILD_PATH="+path)
	cmd.Stderr = os.Stderr
	return cmd
}

// Each child keeps the writer busy until all have had their share, so a child
// that starves keeps the test from ending.
func TestProcessesRaceToCreateAFileAndTakeTurns(t *testing.T) {
	const children, share = 4, 25
	if childPath != "" {
		_, _ = io.Copy(io.Discard, os.Stdin) // the starting signal
		db := open(t, childPath)
		for served := 0; served < children; {
			must(t, db.Write(t.Context(), Durable, func(c *Conn) error {
				time.Sleep(2 * time.Millisecond) // a slow disk
				if _, err := c.Exec(`INSERT INTO records VALUES (?, 1, x'') ON CONFLICT DO UPDATE SET version = version + 1`, strconv.Itoa(os.Getpid())); err != nil {
					return err
				}
				_, err := c.One(`SELECT count(*) FROM records WHERE version >= ?`, []any{share}, &served)
				return err
			}))
		}
		return
	}
	path := newPath(t)
	var started []*exec.Cmd
	var signals []io.Closer
	for range children {
		cmd := child(t, path)
		cmd.Stdout = t.Output()
		signal, err := cmd.StdinPipe()
		must(t, err)
		must(t, cmd.Start())
		started, signals = append(started, cmd), append(signals, signal)
	}
	for _, signal := range signals {
		must(t, signal.Close())
	}
	for _, cmd := range started {
		must(t, cmd.Wait())
	}
	db := open(t, path)
	t.Log("writes per process:", query[string](t, db, `SELECT group_concat(version) FROM records`))
	if served := query[int](t, db, `SELECT count(*) FROM records WHERE version >= ?`, share); served != children {
		t.Errorf("%d of %d processes got their share", served, children)
	}
}

func TestAKilledProcessLosesNoConfirmedWriteAndHoldsNoLock(t *testing.T) {
	const confirmed = 50
	if childPath != "" {
		db := open(t, childPath)
		for i := 0; ; i++ {
			must(t, db.Write(t.Context(), Durability(i%2 == 0), insert(fmt.Sprintf("%09d", i), 5000)))
			fmt.Println("confirmed")
		}
	}
	path := newPath(t)
	cmd := child(t, path)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	lines := bufio.NewScanner(output)
	for seen := 0; seen < confirmed && lines.Scan(); {
		if lines.Text() == "confirmed" {
			seen++
		}
	}
	must(t, cmd.Process.Kill())
	_ = cmd.Wait() // reports the kill

	db := open(t, path)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, db.Write(ctx, Durable, insert("after", 1)))
	if n := query[int](t, db, `SELECT count(*) FROM records WHERE path < ?`, fmt.Sprintf("%09d", confirmed)); n != confirmed {
		t.Errorf("%d of %d confirmed writes are left", n, confirmed)
	}
}
