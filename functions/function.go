package functions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// function is one service of the app.
type function struct {
	name      string
	container *service.Container

	preparing sync.Mutex
	isReady   atomic.Bool
	trigger   trigger
	// nextPoisonSearch is when the whole poison queue is next searched, in Unix seconds.
	nextPoisonSearch atomic.Int64
}

// trigger is how the host passes a function its messages.
type trigger struct {
	binding
	// isUndecoded means that the host leaves a queue's base64 as it is.
	isUndecoded bool
	// timeout is how long the host lets an invocation run, or zero for no limit.
	timeout time.Duration
}

// prepare is tried again after an error, since storage may have been out of reach.
func (f *function) prepare(ctx context.Context) error {
	if f.isReady.Load() {
		return nil
	}
	f.preparing.Lock()
	defer f.preparing.Unlock()
	if f.isReady.Load() {
		return nil
	}
	s, err := settings.Load(".")
	if err != nil {
		return err
	}
	if configured, err := s.Backend(); err == nil && configured.Value == "" && f.container.Config.Backend == nil {
		return errors.New("no storage is configured, and the host cannot read an embedded file: set AzureWebJobsStorage")
	}
	// The container outlives the request that happens to come first.
	ready, err := f.container.Use(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	queues, _ := s.Queues() // the container has reported any mistake
	f.trigger = trigger{isUndecoded: queues.IsVerbatim}
	if f.trigger.binding, err = readBinding(f.name); err != nil {
		return err
	}
	if f.trigger.timeout, err = s.FunctionTimeout(); err != nil {
		return err
	}
	w := ready.Worker
	if w.Plain != nil && w.Plain.IsVerbatim && !queues.IsVerbatim {
		return fmt.Errorf(`the host would poison or garble the text that %s accepts verbatim: add "messageEncoding": "none" to extensions.queues in host.json`, f.name)
	}
	if err := f.checkQueue(s, w); err != nil {
		return fmt.Errorf("the function %s would lose its retries: %w", f.name, err)
	}
	catalog.Announce(ctx, w.Backend, catalog.Service{Name: w.Service, PoisonQueue: w.PoisonQueue})
	f.isReady.Store(true)
	return nil
}

// readBinding returns a function's queue trigger, which is zero without a file.
func readBinding(name string) (binding, error) {
	path := filepath.Join(name, functionFile)
	root, err := settings.Parse(path)
	if root == nil {
		return binding{}, err
	}
	root.Standardize()
	var file functionConfig
	if err := json.Unmarshal(root.Pack(), &file); err != nil {
		return binding{}, fmt.Errorf("%s is malformed; write it again with functions.Generate: %w", path, err)
	}
	for _, b := range file.Bindings {
		if strings.EqualFold(b.Type, queueTrigger) {
			return b, nil
		}
	}
	return binding{}, fmt.Errorf("%s has no %s: write it again with functions.Generate", path, queueTrigger)
}

// checkQueue makes sure that the host reads the queue to which retries go.
func (f *function) checkQueue(s *settings.Settings, w *worker.Worker) error {
	if f.trigger.QueueName == "" && !settings.IsHosted() {
		return nil
	}
	theirs, err := settings.Expander(nil)(f.trigger.QueueName)
	if ours := w.Backend.Queue(w.Queue); err == nil && theirs != "" && names.Fold(theirs) != ours {
		err = fmt.Errorf("the host reads the queue %.80q and the service uses %q; run functions.Generate with the same SAGABUS_PREFIX", theirs, ours)
	}
	if err != nil {
		return err
	}
	name := cmp.Or(f.trigger.Connection, settings.HostStorage)
	connection, err := s.Connection(name, "AzureWebJobs"+name)
	if err != nil {
		return err
	}
	if connection.Value == "" {
		return fmt.Errorf("the host has no storage to read; set %s", name)
	}
	hosts, err := azure.Open(connection.Value, drivers.Settings{Credential: connection.Credential})
	if err != nil {
		return fmt.Errorf("%s: %w", connection.Origin, err)
	}
	if ours := azure.AccountOf(w.Backend.Transport); ours == nil || ours.QueueEndpoint() != hosts.QueueEndpoint() {
		return fmt.Errorf("the host reads the queues of %s, and the service's back end has others; drop SAGABUS_URL, or set both to one account", connection.Origin)
	}
	return nil
}
