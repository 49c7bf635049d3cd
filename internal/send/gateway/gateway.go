// Package gateway takes CloudEvents over HTTP from programs that do not link Sagabus.
package gateway

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	// DefaultMaxBytes is far below what a back end takes, since each request is held in memory.
	DefaultMaxBytes = 4 << 20
	storeTimeLimit  = 30 * time.Second
)

// Config is what a gateway lets through.
type Config struct {
	Services, Topics []string
	// Token is nil if callers need none.
	Token    *string
	MaxBytes int64
}

// Target is a service or a topic.
type Target struct {
	Kind collect.Kind
	Name string
}

// Targets checks the configuration, and returns what may be reached.
func (c Config) Targets(prefix string) (map[Target]bool, error) {
	var errs []error
	targets := map[Target]bool{}
	for _, name := range c.Services {
		service, err := names.Service(prefix, name)
		targets[Target{collect.ToService, service}], errs = true, append(errs, err)
	}
	for _, name := range c.Topics {
		topic, err := names.Topic(name)
		targets[Target{collect.ToTopic, topic}], errs = true, append(errs, err)
	}
	if len(targets) == 0 {
		errs = append(errs, errors.New("the gateway reaches nothing: give it services or topics"))
	}
	if c.Token != nil && strings.TrimSpace(*c.Token) == "" {
		errs = append(errs, errors.New("the gateway's token is empty: give it a long random one"))
	}
	if c.MaxBytes < 1 {
		errs = append(errs, fmt.Errorf("the gateway's size limit is %d: pass at least 1", c.MaxBytes))
	}
	return targets, errors.Join(errs...)
}

// Gateway is the handler.
type Gateway struct {
	Config
	Sender *collect.Sender
	Logger *slog.Logger
	// Dispatch returns the outcome of each send.
	Dispatch func(context.Context, []collect.Send) []error

	targets map[Target]bool
	err     error
}

// Handler returns the gateway, ready to serve. A mistake in the configuration, or the given
// one, fails every request.
func (g Gateway) Handler(mistake error) http.Handler {
	g.targets, g.err = g.Targets(g.Sender.Prefix)
	if g.err = errors.Join(g.err, mistake); g.err != nil {
		g.Logger.Error("the gateway is set up wrongly and will refuse every request", "error", g.err)
	}
	return &g
}

// refusal is an error with a status other than 400.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := g.accept(w, r)
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	status := http.StatusBadRequest
	if refused, isRefusal := errors.AsType[refusal](err); isRefusal {
		status = refused.status
	} else if errors.Is(err, collect.ErrTooLarge) {
		status = http.StatusRequestEntityTooLarge
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusMethodNotAllowed:
		w.Header().Set("Allow", http.MethodPost)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, err.Error(), status)
}

func (g *Gateway) accept(w http.ResponseWriter, r *http.Request) error {
	to, err := g.admit(r)
	if err != nil {
		return err
	}
	read, err := modeOf(r.Header)
	if err != nil {
		return err
	}
	body, err := g.readBody(w, r)
	if err != nil {
		return err
	}
	events, err := read(body)
	if err != nil {
		return err
	}
	ctx := r.Context()
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(r.Header))
	}
	// None is sent unless all are valid.
	sends := make([]collect.Send, len(events))
	for i, e := range events {
		if sends[i], err = g.build(ctx, to, e); err != nil && len(events) > 1 {
			return inEvent(i, err)
		} else if err != nil {
			return err
		}
	}
	return g.store(ctx, to, sends)
}

// admit looks at nothing but the request's head.
func (g *Gateway) admit(r *http.Request) (Target, error) {
	switch {
	// A browser names the page's origin in every POST, also if a hostile name resolves to
	// this machine and so looks like the page's own.
	case r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil:
		return Target{}, refuse(http.StatusForbidden, "the gateway takes no requests from web pages: post from a server, with no Origin header")
	case g.err != nil:
		return Target{}, refuse(http.StatusInternalServerError, "the gateway is set up wrongly; its log has the cause")
	case !g.hasToken(r):
		return Target{}, refuse(http.StatusUnauthorized, `the token is missing or wrong: send the header "Authorization: Bearer TOKEN"`)
	}
	folder, name, _ := strings.Cut(names.Fold(strings.Trim(r.URL.Path, "/")), "/")
	to := Target{Kind: map[string]collect.Kind{"services": collect.ToService, "topics": collect.ToTopic}[folder], Name: name}
	switch {
	case to.Kind == "" || name == "":
		return to, refuse(http.StatusNotFound, "there is nothing at this path: post to /services/NAME or /topics/NAME")
	case !g.targets[to]:
		return to, refuse(http.StatusNotFound, "%.80q is not among this gateway's %s: check the name, or add it to them", name, folder)
	case r.Method != http.MethodPost:
		return to, refuse(http.StatusMethodNotAllowed, "the gateway takes only POST")
	}
	return to, nil
}

func (g *Gateway) hasToken(r *http.Request) bool {
	if g.Token == nil {
		return true
	}
	scheme, token, _ := strings.Cut(strings.TrimSpace(r.Header.Get("Authorization")), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(strings.TrimSpace(*g.Token)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

// readBody reads none of a body that is announced as too large, and stops at the limit otherwise.
func (g *Gateway) readBody(w http.ResponseWriter, r *http.Request) (body []byte, err error) {
	if r.ContentLength <= g.MaxBytes {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, g.MaxBytes))
	}
	if _, isOver := errors.AsType[*http.MaxBytesError](err); isOver || r.ContentLength > g.MaxBytes {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the request is over the gateway's limit of %d bytes: send less, or raise the limit", g.MaxBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("the request's body did not arrive whole: %w", err)
	}
	return body, nil
}

// store tells the caller nothing of the back end's errors, which name its servers.
func (g *Gateway) store(ctx context.Context, to Target, sends []collect.Send) error {
	// A caller that hangs up, or a server that stops, does not leave a batch half sent.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeLimit)
	defer cancel()
	err := dispatch.Worst(g.Dispatch(ctx, sends))
	if err == nil {
		return nil
	}
	g.Logger.Error("the gateway could not store a request's events", "to", to.Name, "error", err)
	switch {
	case errors.Is(err, storage.ErrNoBlobs) || errors.Is(err, transport.ErrTooLarge):
		return refuse(http.StatusRequestEntityTooLarge, "an event is too large for this back end: send less; the gateway's log has the cause")
	case storage.IsRefusal(err):
		return refuse(http.StatusInternalServerError, "the back end refuses an event; the gateway's log has the cause")
	}
	return refuse(http.StatusServiceUnavailable, "the back end did not confirm every event: post the request again, with the same ids")
}
