//go:build linux

package crash

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
)

// workerVariable holds the settings that turn the test binary into a worker.
const workerVariable = "SAGABUS_CRASH_WORKER"

// exitUnavailable is how a worker ends that could not start, as in an outage.
const exitUnavailable = 3

const maxPoll = 400 * time.Millisecond

// safeguard is a mechanism that a worker can take out, to show that the audit notices.
type safeguard string

type settings struct {
	URL, StoreURL, Keys string
	// Folder is shared with the teller.
	Folder string
	// TidyEvery is the time between two rounds of housekeeping.
	Lease, Retention, TidyEvery time.Duration
	Without                     safeguard
	// Features has the names of those to serve beside the bank.
	Features []string
	HasTicks bool
	Database struct{ Driver, Name string }
	// TableRate is how many transfers a second a worker of the outbox's campaign makes.
	TableRate int
}

func (s settings) options(logger *slog.Logger) []backend.Option {
	opts := []backend.Option{backend.WithStore(s.StoreURL), backend.WithLogger(logger), backend.WithRetention(s.Retention)}
	if s.TidyEvery > 0 { // that time is also the longest between two rounds
		opts = append(opts, backend.WithTemporaryQueueIdle(s.TidyEvery))
	}
	return opts
}

// command is a line on a worker's standard input.
type command string

const (
	stop           command = "stop"
	dieNow         command = "die now"
	pauseInStep    command = "pause in a step"
	dieAfterCommit command = "die after a commit"
	dieInPurge     command = "die in a purge"
	survivePurges  command = "survive purges"
	limitFiles     command = "limit files"
	freeFiles      command = "free files"
)

// probe reports what happens in a process, and holds the faults that wait for their moment.
type probe struct {
	report                                        func(event)
	mustPause, wasPaused, mustDie, mustDieInPurge atomic.Bool
}

// worker is a process that serves both services.
type worker struct {
	settings
	*probe
	logger *slog.Logger
	// ctx ends when the worker is told to stop.
	ctx                 context.Context
	backend             *backend.Backend
	transfers, accounts *handlers.HandlersContainer
	// tasks run beside the services until their context ends.
	tasks []func(context.Context) error
	// opened is what the features have opened.
	opened []io.Closer
}

// actAsWorker ends the process if it was started as a worker, and otherwise does nothing.
func actAsWorker(open func(*worker) (*backend.Backend, error), known []feature) {
	encoded, isWorker := os.LookupEnv(workerVariable)
	if !isWorker {
		return
	}
	w := &worker{
		logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		probe: &probe{report: func(e event) {
			line, _ := json.Marshal(e)
			_, _ = os.Stdout.Write(append(line, '\n'))
		}},
	}
	err := json.Unmarshal([]byte(encoded), &w.settings)
	if err == nil {
		err = w.run(open, known)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the worker gives up:", err)
		os.Exit(exitUnavailable)
	}
	os.Exit(0)
}

func (w *worker) run(open func(*worker) (*backend.Backend, error), known []feature) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		w.obey()
	}()
	tasks, ctx := errgroup.WithContext(ctx)
	w.ctx = ctx
	if err := w.keepTrying(func() (err error) {
		w.backend, err = open(w)
		return err
	}); err != nil {
		return err
	}
	if err := w.register(known); err != nil {
		return err
	}
	if err := errors.Join(w.transfers.Start(ctx), w.accounts.Start(ctx)); err != nil {
		return err
	}
	for _, task := range w.tasks {
		tasks.Go(func() error { return task(ctx) })
	}
	w.note(started, "")
	<-ctx.Done()
	tasks.Go(func() error { return w.transfers.Stop(context.Background()) })
	tasks.Go(func() error { return w.accounts.Stop(context.Background()) })
	return errors.Join(tasks.Wait(), w.close(), w.backend.Close())
}

func (w *worker) close() (err error) {
	for _, c := range slices.Backward(w.opened) {
		err = errors.Join(err, c.Close())
	}
	return err
}

// keepTrying waits out an outage, which is cheaper than a new process.
func (w *worker) keepTrying(open func() error) error {
	err := open()
	for ; err != nil && sleep(w.ctx, 500*time.Millisecond); err = open() {
		w.logger.Warn("a database does not open", "error", err)
	}
	return err
}

func (w *worker) register(known []feature) (err error) {
	w.transfers, w.accounts = w.container(transfers), w.container(accounts)
	w.serveBank()
	for _, f := range known {
		if slices.Contains(w.Features, nameOf(f)) {
			err = errors.Join(err, f.serve(w))
		}
	}
	return err
}

// container allows one attempt: no step fails by chance, so a fault that wrongly
// spends an attempt poisons a healthy message at once.
func (w *worker) container(service string) *handlers.HandlersContainer {
	return handlers.NewContainer(service, handlers.WithBackend(w.backend), handlers.WithLease(w.Lease), handlers.WithMaxAttempts(1),
		handlers.WithConcurrency(8), handlers.WithMaxPollInterval(maxPoll))
}

// obey returns when the worker is to stop.
func (p *probe) obey() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan() && command(lines.Text()) != stop; {
		switch c := command(lines.Text()); c {
		case dieNow:
			p.die(killed)
		case pauseInStep:
			p.mustPause.Store(true)
		case dieAfterCommit:
			p.mustDie.Store(true)
		case dieInPurge, survivePurges:
			p.mustDieInPurge.Store(c == dieInPurge)
		case limitFiles, freeFiles:
			setFileLimit(c == limitFiles)
		}
	}
}

func (p *probe) note(k kind, subject string) {
	p.report(event{Kind: k, Subject: subject, At: time.Now()})
}

// work stands for what a handler does, and gives faults a moment to strike.
func (p *probe) work() {
	p.note(stepRan, "")
	time.Sleep(rand.N(4 * time.Millisecond))
}

func (p *probe) die(why kind) {
	p.note(why, "")
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// pause returns once the process has been stopped and continued.
func (p *probe) pause(account string) {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	p.wasPaused.Store(true)
	p.note(paused, account)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued
	p.note(resumed, account)
}

func setFileLimit(isOn bool) {
	var limit syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit)
	if limit.Cur = limit.Max; isOn {
		limit.Cur = 64 << 10
	}
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)); err != nil {
		panic(err)
	}
}
