//go:build linux

package crash

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/saga"
)

// workerVariable holds the settings that turn the test binary into a worker.
const workerVariable = "SAGABUS_CRASH_WORKER"

// exitUnavailable is how a worker ends that could not start, as in an outage.
const exitUnavailable = 3

type settings struct {
	URL, StoreURL string
	Lease         time.Duration
	Without       safeguard
	Tables        *tableSettings
}

// command is a line on a worker's standard input.
type command string

const (
	stop           command = "stop"
	dieNow         command = "die now"
	pauseInStep    command = "pause in a step"
	dieAfterCommit command = "die after a commit"
	limitFiles     command = "limit files"
	freeFiles      command = "free files"
)

// runWorker serves both services and reports events on standard output.
func runWorker(encoded string) error {
	var s settings
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	t := &tap{without: s.Without, report: func(e event) {
		line, _ := json.Marshal(e)
		_, _ = os.Stdout.Write(append(line, '\n'))
	}}
	if s.Tables != nil {
		return runTableWorker(s, t)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var mustPause atomic.Bool
	go func() {
		defer cancel()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan() && command(lines.Text()) != stop; {
			switch c := command(lines.Text()); c {
			case dieNow:
				t.die(killed)
			case pauseInStep:
				mustPause.Store(true)
			case dieAfterCommit:
				t.mustDie.Store(true)
			case limitFiles, freeFiles:
				setFileLimit(c == limitFiles)
			}
		}
	}()

	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	b, err := t.open(s, logger)
	for err != nil && backoff.Sleep(ctx, 500*time.Millisecond) { // cheaper than a new process
		logger.Warn("the back end does not open", "error", err)
		b, err = t.open(s, logger)
	}
	if err != nil {
		return err
	}
	work := func() {
		t.note(stepRan, "")
		time.Sleep(rand.N(4 * time.Millisecond))
	}
	transferService, accountService := container(transfers, b, s), container(accounts, b, s)
	saga.Register(transferService, transfers, transferSaga{work}, saga.Optimistic())
	handlers.Register(transferService, noticeHandler(func(id string) { t.note(noticed, id) }))
	saga.Register(accountService, accounts, accountSaga{
		die: func() { t.die(killerStruck) },
		work: func(account string) {
			if work(); mustPause.Swap(false) {
				t.pause(account)
			}
		},
	})
	registerPayrolls(transferService, accountService, work)
	if err := errors.Join(transferService.Start(ctx), accountService.Start(ctx)); err != nil {
		return err
	}
	t.note(started, "")
	<-ctx.Done()
	var stops errgroup.Group
	stops.Go(func() error { return transferService.Stop(context.Background()) })
	stops.Go(func() error { return accountService.Stop(context.Background()) })
	return errors.Join(stops.Wait(), b.Close())
}

// container allows one attempt: no step fails, so a fault that wrongly spends
// an attempt poisons a healthy message at once.
func container(service string, b *backend.Backend, s settings) *handlers.HandlersContainer {
	return handlers.NewContainer(service, handlers.WithBackend(b), handlers.WithLease(s.Lease), handlers.WithMaxAttempts(1),
		handlers.WithConcurrency(8), handlers.WithMaxPollInterval(400*time.Millisecond))
}

func (t *tap) die(why kind) {
	t.note(why, "")
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// pause returns once the process has been stopped and continued.
func (t *tap) pause(account string) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	t.wasPaused.Store(true)
	t.note(paused, account)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued
	t.note(resumed, account)
}
