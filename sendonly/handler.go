package sendonly

import (
	"context"
	"net/http"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/gateway"
)

// Handler lets programs in other languages send through a client. It takes CloudEvents over
// HTTP, in binary, structured and batch mode, at POST /services/NAME and POST /topics/NAME.
// Under another path, wrap it in [http.StripPrefix].
//
// It answers 202 once every event of the request is stored. It reaches only what
// [WithServices] and [WithTopics] name, and refuses web pages and the attributes that steer
// the bus. Without [WithToken] it lets every other caller in, so put it behind your own
// authentication. A mistake in the options is logged, and fails every request with 500.
//
// An event keeps its own source and id. The client's hooks see its body as a [bus.Raw].
func Handler(c *Client, opts ...HandlerOption) http.Handler {
	config := handlerConfig{MaxBytes: gateway.DefaultMaxBytes}
	for _, opt := range opts {
		opt(&config)
	}
	return gateway.Gateway{
		Config: gateway.Config(config), Sender: c.sender, Logger: c.backend.Logger,
		Dispatch: func(ctx context.Context, sends []collect.Send) []error { return c.dispatch(ctx, sends...) },
	}.Handler(c.err)
}

// HandlerOption configures a [Handler].
type HandlerOption func(*handlerConfig)

type handlerConfig gateway.Config

// WithServices adds services that callers may send to, and name in "replyto".
func WithServices(names ...string) HandlerOption {
	return func(c *handlerConfig) { c.Services = append(c.Services, names...) }
}

// WithTopics adds topics that callers may publish to.
func WithTopics(names ...string) HandlerOption {
	return func(c *handlerConfig) { c.Topics = append(c.Topics, names...) }
}

// WithToken lets in only callers that send "Authorization: Bearer TOKEN". An empty token is
// a mistake, so an unset variable opens nothing.
func WithToken(token string) HandlerOption { return func(c *handlerConfig) { c.Token = &token } }

// WithMaxRequestSize bounds the bytes of a request's body, which is held in memory. The
// default is 4 MiB. The back end's limit on a message's body holds too.
func WithMaxRequestSize(bytes int64) HandlerOption {
	return func(c *handlerConfig) { c.MaxBytes = bytes }
}
