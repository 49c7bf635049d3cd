// Package functions runs services as an Azure Functions custom handler. The host
// reads each service's queue and posts its messages here. Sagabus does its own
// retries and waits, so the host sees a failure only when storage is out of reach.
package functions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/worker"
)

const (
	// maxRequest is many times a queue's largest message, however it is escaped.
	maxRequest = 4 << 20
	// longestReserve is the most of an invocation's time that is kept back for settling its message.
	longestReserve = 30 * time.Second
)

// Handler serves POST /<service> for each container, and answers GET / for the
// host's first look. The first request gets every container ready, so that all
// subscriptions are stored before anything is published; a wiring mistake fails
// each request. [Run] also does the listening.
//
// Callers are not authenticated: listen on the loopback address only.
func Handler(containers ...*handlers.HandlersContainer) http.Handler { return newApp(containers) }

// app is the functions of one Function app.
type app struct {
	functions []*function
	// err is a mistake in the list of containers.
	err error
}

func newApp(containers []*handlers.HandlersContainer) *app {
	a := &app{}
	if len(containers) == 0 {
		a.err = errors.New("a Function app needs a service: pass a container")
	}
	for _, c := range containers {
		if c == nil {
			a.err = errors.Join(a.err, errors.New("a container is nil: pass one from handlers.NewContainer"))
			continue
		}
		f := &function{container: seam.Open(c)}
		f.name = functionName(f.container.Name)
		if isTimer(f.name) || a.find(f.name) != nil {
			a.err = errors.Join(a.err, fmt.Errorf("two functions are named %.80q: give each service its own name", f.name))
		}
		a.functions = append(a.functions, f)
	}
	return a
}

// functionName stays the same whatever a %name% in the service's resolves to.
func functionName(service string) string {
	name := strings.NewReplacer("%", "", ":", "-", ".", "-").Replace(names.Fold(service))
	if name == "host" {
		return "sagabus-host" // the host refuses a function with its own name
	}
	return name
}

func (a *app) find(name string) *function {
	for _, f := range a.functions {
		if f.name == name {
			return f
		}
	}
	return nil
}

// prepare reports the mistakes of all containers at once.
func (a *app) prepare(ctx context.Context) error {
	if a.err != nil {
		return a.err
	}
	var errs []error
	for _, f := range a.functions {
		errs = append(errs, f.prepare(ctx))
	}
	return errors.Join(errs...)
}

// response is what the host expects. It reads the logs of a success only.
type response struct {
	Outputs     struct{}
	Logs        []string
	ReturnValue *string
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := names.Fold(strings.Trim(r.URL.Path, "/"))
	if name == "" {
		_ = a.prepare(r.Context()) // the host wants any answer, and the next request reports it
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxRequest)
	logs := &logLines{}
	status, err := a.invoke(r.WithContext(collect.WithLogCopy(r.Context(), logs.handler())), name)
	lines := logs.close()
	if err != nil {
		slog.Error("a function failed, and the host will try it again", "function", name, "error", err)
		lines = append(lines, err.Error())
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(response{Logs: lines}) // a host that is gone delivers the message again
}

func (a *app) invoke(r *http.Request, name string) (status int, err error) {
	f, began := a.find(name), time.Now()
	switch {
	case f == nil && !isTimer(name) && a.err == nil:
		return http.StatusNotFound, fmt.Errorf("no container serves the function %.80q: pass it in, or delete the function's folder", name)
	case r.Method != http.MethodPost:
		return http.StatusMethodNotAllowed, errors.New("a function takes only the host's POST")
	}
	if err := a.prepare(r.Context()); err != nil {
		return http.StatusInternalServerError, err
	}
	ctx, cancel := a.beforeTimeout(r.Context(), began)
	defer cancel()
	if f == nil {
		// Both timers send what is due, in case the app was not generated again for its first schedule.
		if a.visitSchedules(ctx); name == schedules {
			return http.StatusOK, nil
		}
		return http.StatusOK, a.keepHouse(ctx)
	}
	d, err := readDelivery(r.Body, f.trigger)
	if err != nil {
		return http.StatusBadRequest, err
	}
	ready, err := f.container.Use(r.Context())
	if err == nil {
		err = ready.Host(ctx, d)
	}
	if err != nil {
		return http.StatusInternalServerError, err
	}
	return http.StatusOK, nil
}

// beforeTimeout ends an invocation's work before the host's timeout, at which the host
// kills the whole process without cancelling anything. Handlers end first, and then
// the bus's own calls, which leaves time to put the message back.
func (a *app) beforeTimeout(ctx context.Context, began time.Time) (context.Context, context.CancelFunc) {
	timeout := a.functions[0].trigger.timeout // it is the same for the whole app
	if timeout == 0 {
		return ctx, func() {}
	}
	end, reserve := began.Add(timeout), min(timeout/3, longestReserve)
	return context.WithDeadline(worker.WithHandlerDeadline(ctx, end.Add(-reserve)), end.Add(-reserve/2))
}
