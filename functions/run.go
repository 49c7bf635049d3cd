package functions

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const portVariable = "FUNCTIONS_CUSTOMHANDLER_PORT"

// Run gets the containers ready, and serves them on the loopback port that the host
// names. A wiring mistake is returned before the host can spend any message's tries on it.
//
// The host ends the process without a signal, so each invocation finishes all its work
// before it answers. If the context ends, Run lets running handlers finish for up to 25
// seconds, stops the containers and returns nil.
func Run(ctx context.Context, containers ...*handlers.HandlersContainer) (err error) {
	port := strings.TrimSpace(os.Getenv(portVariable))
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("%s is %.20q and not a port: let the Functions host start this program (func start), or call Run on each container", portVariable, port)
	}
	a := newApp(containers)
	defer func() {
		ctx, cancel := storage.CleanupContext(ctx)
		defer cancel()
		for _, f := range a.functions {
			err = errors.Join(err, f.container.Stop(ctx))
		}
	}()
	if err := a.prepare(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	working, cancelHandlers := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelHandlers()
	server := &http.Server{Handler: a, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return working }}
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(working, receive.DrainTime)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		cancelHandlers()
		grace, cancel := storage.CleanupContext(ctx)
		defer cancel()
		_ = server.Shutdown(grace) // time to send their messages back
		return fmt.Errorf("handlers were still running and were cancelled; their messages will come again: %w", err)
	}
	return nil
}
