package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

const passwordVariable = "SAGABUS_DASHBOARD_PASSWORD"

func (a *app) dashboard() *cobra.Command {
	var listen string
	var hosts []string
	var isReadOnly bool
	cmd := &cobra.Command{
		Use: "dashboard", Short: "Serve the dashboard", Args: cobra.NoArgs,
		Long: `Serve the dashboard until interrupted, and the gauges for Prometheus at /metrics.

An address other than loopback needs a password in ` + passwordVariable + `,
which the browser asks for with any user name. It serves plain HTTP, so put a
TLS proxy or a tunnel in front of it.`,
		RunE: a.creating(func(ctx context.Context, _ []string) error {
			password := secret(passwordVariable)
			address, err := listenAddress(listen, passwordVariable)
			if err != nil {
				return err
			}
			opts := []dashboard.Option{dashboard.WithHosts(hosts...), dashboard.WithServices(a.services...)}
			if isReadOnly {
				opts = append(opts, dashboard.WithReadOnly())
			}
			handler := withMetrics(dashboard.New(a.backend, opts...), dashboard.Metrics(a.backend, opts...))
			if password != "" {
				handler = withPassword(password, handler)
			}
			return a.serve(ctx, "dashboard", address, handler)
		}),
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:7243", "the address, or only a port on loopback")
	cmd.Flags().StringSliceVar(&hosts, "host", nil, "DNS names to answer to, beside localhost and IP addresses")
	cmd.Flags().BoolVar(&isReadOnly, "read-only", false, "refuse every change")
	return cmd
}

// listenAddress resolves the address once, so that what is checked is what is bound.
func listenAddress(text, secretVariable string) (*net.TCPAddr, error) {
	if text = strings.TrimSpace(text); strings.Trim(text, "0123456789") == "" {
		text = "127.0.0.1:" + text
	}
	address, err := net.ResolveTCPAddr("tcp", text)
	if err != nil {
		return nil, inspect.Invalid("--listen needs HOST:PORT or a port: %w", err)
	}
	if !address.IP.IsLoopback() && secret(secretVariable) == "" {
		return nil, inspect.Invalid("%s is open to other machines: set %s, or listen on 127.0.0.1", text, secretVariable)
	}
	return address, nil
}

func secret(variable string) string { return strings.TrimSpace(os.Getenv(variable)) }

func withMetrics(pages, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", pages)
	mux.Handle("GET /metrics", metrics)
	return mux
}

func withPassword(password string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(password))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		if got := sha256.Sum256([]byte(given)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="Sagabus", charset="UTF-8"`)
			http.Error(w, "Sign in with any user name and the dashboard's password.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (a *app) serve(ctx context.Context, what string, address *net.TCPAddr, handler http.Handler) error {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	// Requests end with ctx, which has them give back the messages they hold.
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	url := "http://" + listener.Addr().String() + "/"
	if err := a.print(map[string]string{"url": url}, func(p page) { p.row("The " + what + " is at " + url) }); err != nil {
		return errors.Join(err, listener.Close())
	}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return server.Shutdown(ctx)
	}
}
