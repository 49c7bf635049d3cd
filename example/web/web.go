// Package web is the shop front. It is a service like the others, with a queue of
// its own, and pushes the events that it receives to browsers.
package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/handlers"
)

// Service is the name of the service and its queue. Its processes would share the
// events, so a shop with several gives each a "temporary-" name of its own.
const Service = "web"

const shutdownTime = 10 * time.Second

// Serve runs the shop front until the context ends, and writes its URL to out.
// Nobody signs in, so it refuses an address that is not on loopback.
func Serve(ctx context.Context, b *backend.Backend, db *shopdb.DB, address string, out io.Writer, opts ...handlers.Option) (err error) {
	listener, err := listen(address)
	if err != nil {
		return err
	}
	defer listener.Close()

	events := newFeed()
	c := handlers.NewContainer(Service, append([]handlers.Option{handlers.WithBackend(b)}, opts...)...)
	c.Subscribe(order.ProgressTopic)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m order.Progress) error {
		events.add(event{Progress: m, Conversation: b.Message().CorrelationID, At: b.Message().SentAt})
		return nil
	}, handlers.Named("push"))
	if err := c.Start(ctx); err != nil {
		return err
	}

	server := &http.Server{
		Handler: routes(b, db, c, events), ReadHeaderTimeout: 10 * time.Second,
		// Event streams end with the context, or the shutdown would wait for them.
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Fprintf(out, "The shop is open at http://%[1]s/\nIts dashboard is at http://%[1]s/dashboard/\n", listener.Addr())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTime)
	defer cancel()
	return errors.Join(err, server.Shutdown(closing), c.Stop(closing))
}

func listen(address string) (net.Listener, error) {
	address = strings.TrimSpace(address)
	if host, _, err := net.SplitHostPort(address); err != nil || !isLoopback(host) {
		return nil, fmt.Errorf("the shop has no sign-in, so it listens on loopback only, and %.80q is no such address: use one like 127.0.0.1:8080", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: pass another port with -addr", err)
	}
	return listener, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
