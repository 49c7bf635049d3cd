// Package functionshost stands in for the Azure Functions host. It reads an
// app's function.json files, polls their queues and posts each message to the
// custom handler. As the host does by default, it tries a message five times with
// no delay, and then moves it to the poison queue with no reason attached.
//
// It also has the host's less kind habits. It poisons text that is not base64 unless
// messageEncoding is none, and refuses a function named host. It never cancels a
// request: at the functionTimeout and at a shutdown, it kills the app.
package functionshost

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/interop/settings"
)

const (
	maxDequeueCount = 5
	batchSize       = 16
	leaseSeconds    = 600
	pollInterval    = 150 * time.Millisecond
	// timerInterval stands in for every timer's schedule.
	timerInterval = 500 * time.Millisecond
)

// Host is a running stand-in.
type Host struct {
	url    string
	client http.Client
	queues *azqueue.ServiceClient
	work   sync.WaitGroup
	// decodes and timeout come from the app's settings.
	decodes bool
	timeout time.Duration

	mu       sync.Mutex
	logs     []string
	failures int
	kills    int
	kill     func()
}

type trigger struct{ Name, Type, QueueName, DataType string }

// Start runs the app in a folder against a storage account and the handler at a
// URL, until the test ends.
func Start(tb testing.TB, dir, storage, handlerURL string) *Host {
	tb.Helper()
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	account, err := azure.Open(storage, drivers.Settings{})
	must(err)
	h := &Host{url: handlerURL, client: http.Client{Transport: &http.Transport{}}}
	h.queues, err = account.Queues()
	must(err)
	s, err := settings.Load(dir)
	must(err)
	h.decodes = !strings.EqualFold(s.Get("AzureFunctionsJobHost:extensions:queues:messageEncoding").Value, "none")
	h.timeout, err = s.FunctionTimeout()
	must(err)
	ctx, stop := context.WithCancel(context.Background())
	tb.Cleanup(func() {
		stop()
		h.work.Wait()
		h.client.CloseIdleConnections()
		account.Close()
	})
	greeting, err := h.client.Get(handlerURL + "/")
	must(err)
	must(greeting.Body.Close())
	paths, err := filepath.Glob(filepath.Join(dir, "*", "function.json"))
	must(err)
	for _, path := range paths {
		var file struct{ Bindings []trigger }
		text, err := os.ReadFile(path)
		must(err)
		must(json.Unmarshal(text, &file))
		name, t := filepath.Base(filepath.Dir(path)), file.Bindings[0]
		if strings.EqualFold(name, "host") {
			tb.Fatal("the host refuses a function named host")
		}
		t.QueueName, err = settings.Expander(nil)(t.QueueName)
		must(err)
		if t.Type == "timerTrigger" {
			h.every(ctx, timerInterval, func() { h.post(ctx, name, map[string]any{t.Name: map[string]bool{"IsPastDue": false}}, nil) })
		} else {
			h.every(ctx, pollInterval, func() { h.poll(ctx, name, t) })
		}
	}
	return h
}

// Log returns the lines that came back in responses.
func (h *Host) Log() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.logs, "\n")
}

// Failures counts the invocations that failed.
func (h *Host) Failures() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failures
}

// OnKill sets what kills the app's process and starts it again.
func (h *Host) OnKill(restart func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kill = restart
}

// Kill ends the app with no signal, as the host does at every shutdown. With no
// process to kill, it only counts.
func (h *Host) Kill() {
	h.mu.Lock()
	defer h.mu.Unlock() // failed invocations wait here until the app is back
	if h.kills++; h.kill != nil {
		h.kill()
	}
}

// Kills counts the timeouts and the calls of Kill.
func (h *Host) Kills() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kills
}

func (h *Host) every(ctx context.Context, interval time.Duration, f func()) {
	h.work.Go(func() {
		for tick := time.Tick(interval); ctx.Err() == nil; {
			f()
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
}

// poll takes a queue that is missing or out of reach for an empty one.
func (h *Host) poll(ctx context.Context, function string, t trigger) {
	batch, _ := h.queues.NewQueueClient(t.QueueName).DequeueMessages(ctx,
		&azqueue.DequeueMessagesOptions{NumberOfMessages: new(int32(batchSize)), VisibilityTimeout: new(int32(leaseSeconds))})
	for _, m := range batch.Messages {
		h.work.Go(func() { h.deliver(ctx, function, t, m) })
	}
}

// deliver leaves a message that it cannot settle to its lease.
func (h *Host) deliver(ctx context.Context, function string, t trigger, m *azqueue.DequeuedMessage) {
	queue := h.queues.NewQueueClient(t.QueueName)
	body, undecodable := []byte(*m.MessageText), error(nil)
	if h.decodes {
		body, undecodable = base64.StdEncoding.DecodeString(*m.MessageText)
	}
	if undecodable != nil || !h.invoke(ctx, function, t, m, body) {
		if undecodable == nil && *m.DequeueCount < maxDequeueCount {
			_, _ = queue.UpdateMessage(ctx, *m.MessageID, *m.PopReceipt, *m.MessageText, &azqueue.UpdateMessageOptions{VisibilityTimeout: new(int32(0))})
			return
		}
		poison := h.queues.NewQueueClient(t.QueueName + "-poison")
		_, _ = poison.Create(ctx, nil)
		if _, err := poison.EnqueueMessage(ctx, *m.MessageText, nil); err != nil {
			return
		}
	}
	_, _ = queue.DeleteMessage(ctx, *m.MessageID, *m.PopReceipt, nil)
}

// invoke writes text and numbers as JSON inside a string, as the host does.
func (h *Host) invoke(ctx context.Context, function string, t trigger, m *azqueue.DequeuedMessage, body []byte) bool {
	metadata := map[string]any{
		"DequeueCount": fmt.Sprint(*m.DequeueCount), "Id": nested(*m.MessageID), "PopReceipt": nested(*m.PopReceipt),
		"InsertionTime": m.InsertionTime, "ExpirationTime": m.ExpirationTime, "NextVisibleTime": m.TimeNextVisible,
		"sys": map[string]string{"MethodName": function},
	}
	var value any = body
	if t.DataType != "binary" {
		value = nested(string(body))
		var fields map[string]any
		_ = json.Unmarshal(body, &fields) // only an object has fields
		for name, field := range fields {
			maps.DeleteFunc(metadata, func(own string, _ any) bool { return strings.EqualFold(own, name) })
			metadata[name] = nested(field)
		}
	}
	return h.post(ctx, function, map[string]any{t.Name: value}, metadata)
}

func nested(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (h *Host) post(ctx context.Context, function string, data, metadata map[string]any) (succeeded bool) {
	var answer struct {
		Outputs map[string]json.RawMessage
		Logs    []string
	}
	body, _ := json.Marshal(map[string]any{"Data": data, "Metadata": metadata})
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, h.url+"/"+function, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	if h.timeout > 0 {
		defer time.AfterFunc(h.timeout, h.Kill).Stop()
	}
	if response, err := h.client.Do(request); err == nil {
		defer response.Body.Close()
		succeeded = response.StatusCode/100 == 2 && json.NewDecoder(response.Body).Decode(&answer) == nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logs = append(h.logs, answer.Logs...); !succeeded {
		h.failures++
	}
	return succeeded
}
