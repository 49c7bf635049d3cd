// Command sagabus sends messages, and shows and repairs what is in a back end.
// Run it without arguments for its help.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/backend/postgres" // every driver is linked in
	_ "github.com/sagabus/sagabus/backend/redis"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/storage"
	_ "github.com/sagabus/sagabus/transport/rabbitmq"
	_ "github.com/sagabus/sagabus/transport/servicebus"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitInterrupted = 130
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit((&app{}).run(ctx))
}

// app is what all commands share.
type app struct {
	output
	url, storeURL, blobURL, prefix string
	retention                      time.Duration
	services                       []string

	hasStarted bool
	mayCreate  bool
	// urls are those of the queues, the store and the blobs, once connected.
	urls      []string
	backend   *backend.Backend
	inspector *inspect.Inspector
}

func (a *app) run(ctx context.Context) int {
	cmd, err := a.root().ExecuteContextC(ctx)
	a.endProgress()
	if a.backend != nil {
		err = errors.Join(err, a.backend.Close())
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		a.note("Interrupted.")
		return exitInterrupted
	}
	fmt.Fprintln(os.Stderr, "sagabus:", inert(err.Error()))
	switch {
	case !a.hasStarted:
		a.note("See `%s --help`.", cmd.CommandPath())
		return exitUsage
	case errors.Is(err, inspect.ErrInvalid):
		return exitUsage
	case errors.Is(err, inspect.ErrNotFound):
		return exitNotFound
	}
	return exitFailure
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "sagabus",
		Short: "Send messages, and see and fix what is in a Sagabus back end",
		Long: `Send messages, and see and fix what is in a Sagabus back end.

The back end is chosen as in a service: by SAGABUS_URL, AzureWebJobsStorage or
AZURE_STORAGE_CONNECTION_STRING, and otherwise it is the file .sagabus/bus.db.

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 not found, 130 interrupted.`,
		Example: `  sagabus sagas show 42               where is order 42?
  sagabus trace 42                    why did it stop?
  sagabus poison retry payments --all`,
		SilenceUsage: true, SilenceErrors: true,
	}
	root.Version = buildVersion()
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the back end, in place of SAGABUS_URL")
	flags.StringVar(&a.storeURL, "store", "", "the store, in place of SAGABUS_STORE_URL")
	flags.StringVar(&a.blobURL, "blobs", "", "the blob store, in place of SAGABUS_BLOB_URL")
	flags.StringVar(&a.prefix, "prefix", "", "the environment's name prefix, in place of SAGABUS_PREFIX")
	flags.StringSliceVar(&a.services, "services", nil, "services that cannot be found, as NAME or NAME=POISON-QUEUE")
	spanFlag(flags, &a.retention, "retention", storage.DefaultRetention, "the retention period that the services use")
	flags.BoolVar(&a.isJSON, "json", false, "print JSON")
	root.AddCommand(
		a.send(), a.publish(), a.gateway(),
		a.queues(), a.peek(), a.subscriptions(), a.schedules(), a.find(), a.retrying(), a.poison(), a.sagas(), a.trace(), a.dashboard(),
		a.pause(), a.resume(), a.purge(),
		a.keys(), a.doctor(), a.compact(), a.migrate(), a.outboxSQL(), a.version(),
	)
	return root
}

// group returns a command that only holds others, and refuses a misspelt one.
func group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

type runner = func(*cobra.Command, []string) error

// connected runs a command with the back end open. An embedded file must exist.
func (a *app) connected(run func(ctx context.Context, args []string) error) runner {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.connect(cmd.Context()); err != nil {
			return err
		}
		return run(cmd.Context(), args)
	}
}

// creating is connected for a command that is of use before any service has run.
func (a *app) creating(run func(ctx context.Context, args []string) error) runner {
	return func(cmd *cobra.Command, args []string) error {
		a.mayCreate = true
		return a.connected(run)(cmd, args)
	}
}

func (a *app) connect(ctx context.Context) error {
	a.hasStarted = true
	s, err := settings.Load(".")
	if err != nil {
		return err
	}
	storeURL, blobURL := cmp.Or(a.storeURL, s.Get("SAGABUS_STORE_URL").Value), cmp.Or(a.blobURL, s.Get("SAGABUS_BLOB_URL").Value)
	opts := []backend.Option{
		backend.WithStore(storeURL),
		backend.WithBlobs(blobURL),
		backend.WithPrefix(cmp.Or(a.prefix, s.Get("SAGABUS_PREFIX").Value)),
		backend.WithRetention(a.retention),
		backend.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))),
	}
	configured, err := s.Backend() // FromEnv reports the error, if it matters
	url := a.url
	if url == "" && configured.Value == "" && err == nil && !settings.IsHosted() {
		url = sqlitedb.Scheme + ":" + settings.DefaultFile
		a.note("Using %s, since SAGABUS_URL is not set.", settings.DefaultFile)
	}
	a.urls = []string{cmp.Or(url, configured.Value), storeURL, blobURL}
	if err := a.checkFile(a.urls[0]); err != nil {
		return err
	}
	if url != "" {
		a.backend, err = backend.Open(ctx, url, opts...)
	} else {
		a.backend, err = backend.FromEnv(ctx, opts...)
	}
	if err == nil {
		a.inspector = inspect.New(seam.Open(a.backend), a.services...)
	}
	return err
}

// checkFile keeps a mistyped path, or the wrong folder, from passing for a back
// end with nothing in it. Opening reports every other mistake in the URL.
func (a *app) checkFile(url string) error {
	if path, isFile := embeddedFile(url); isFile {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			if !a.mayCreate {
				return inspect.NotFound("there is no file %s: run this in the services' folder, or set SAGABUS_URL as they do", path)
			}
			a.note("Warning: %s is new, so no service uses it yet.", path)
		}
	}
	return nil
}

// embeddedFile returns the path in a sqlite: URL.
func embeddedFile(url string) (path string, isFile bool) {
	path, err := sqlitedb.Path(strings.Trim(url, " \t\r\n\"'"))
	return path, err == nil
}

// completeService offers the back end's services for the first argument.
func (a *app) completeService(cmd *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	if len(args) == 0 && a.connect(ctx) == nil {
		services, _ := a.inspector.Services(ctx) // a shell has no place for an error
		for _, s := range services {
			names = append(names, s.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
