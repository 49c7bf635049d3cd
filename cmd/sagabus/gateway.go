package main

import (
	"context"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/send/gateway"
	"github.com/sagabus/sagabus/sendonly"
)

const (
	tokenVariable = "SAGABUS_GATEWAY_TOKEN"
	// uploadTime keeps a caller that stalls from holding its memory for ever.
	uploadTime = 2 * time.Minute
)

func (a *app) gateway() *cobra.Command {
	var listen string
	var config gateway.Config
	cmd := &cobra.Command{
		Use: "gateway", Short: "Take messages over HTTP from programs in any language", Args: cobra.NoArgs,
		Long: `Take CloudEvents at POST /services/NAME and POST /topics/NAME until interrupted.
It answers 202 once they are stored, and reaches only what --services and --topics name.

An address other than loopback needs a token in ` + tokenVariable + `, which
callers send as "Authorization: Bearer TOKEN". It serves plain HTTP, so put a TLS
proxy or a tunnel in front of it.`,
		Example: `  sagabus gateway --services orders,shipping --topics sales`,
		RunE: a.creating(func(ctx context.Context, _ []string) error {
			if len(config.Services)+len(config.Topics) == 0 {
				return inspect.Invalid("name what callers may reach, with --services or --topics")
			}
			if _, err := config.Targets(seam.Open(a.backend).Prefix); err != nil {
				return inspect.Invalid("%w", err)
			}
			address, err := listenAddress(listen, tokenVariable)
			if err != nil {
				return err
			}
			opts := []sendonly.HandlerOption{
				sendonly.WithServices(config.Services...), sendonly.WithTopics(config.Topics...), sendonly.WithMaxRequestSize(config.MaxBytes),
			}
			if token := secret(tokenVariable); token != "" {
				opts = append(opts, sendonly.WithToken(token))
			}
			handler := sendonly.Handler(sendonly.New(a.backend), opts...)
			return a.serve(ctx, "gateway", address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(uploadTime)) // this server supports it
				handler.ServeHTTP(w, r)
			}))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "127.0.0.1:7244", "the address, or only a port on loopback")
	flags.StringSliceVar(&config.Services, "services", nil, "the services that callers may send to")
	flags.StringSliceVar(&config.Topics, "topics", nil, "the topics that callers may publish to")
	flags.Int64Var(&config.MaxBytes, "max-bytes", gateway.DefaultMaxBytes, "refuse a request whose body is larger")
	return cmd
}
