package inspect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Level is how a check came out.
type Level string

// The levels of a check.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failed  Level = "failure"
)

// Check is one finding of Doctor.
type Check struct {
	Name   string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
}

const (
	checkTimeLimit = 30 * time.Second
	// maxSkew allows for a server that stamps whole seconds.
	maxSkew = 5 * time.Second
)

// Doctor tries what a service does, on a queue, a row and a blob of its own that
// it removes again, and looks for risky settings.
func (in *Inspector) Doctor(ctx context.Context) []Check {
	probes := []func(context.Context) []Check{in.checkQueues, in.checkStore, in.checkBlobs, in.checkSettings}
	found, _ := each(ctx, probes, func(ctx context.Context, probe func(context.Context) []Check) ([]Check, error) {
		ctx, cancel := context.WithTimeout(ctx, checkTimeLimit)
		defer cancel()
		return probe(ctx), nil
	})
	// Afterwards, or the doctor's own queue would count as a service.
	ctx, cancel := context.WithTimeout(ctx, checkTimeLimit)
	defer cancel()
	return append(slices.Concat(found...), in.checkServices(ctx)...)
}

func failed(name, action string, err error) []Check {
	return []Check{{name, Failed, fmt.Sprintf("cannot %s: %v", action, err)}}
}

func (in *Inspector) checkQueues(ctx context.Context) (checks []Check) {
	const name = "queues"
	id, t := in.backend.NewID(), in.backend.Transport
	queue := in.backend.Queue(names.TemporaryPrefix + "doctor-" + failures.RefOf([]byte(id)))
	receiver, err := t.Listen(ctx, queue, transport.ListenOptions{Lease: time.Minute, Prefetch: 1, Temporary: in.backend.TemporaryIdle})
	if err != nil {
		return failed(name, "create a queue and listen to it", err)
	}
	defer func() {
		ctx, cancel := storage.CleanupContext(ctx)
		defer cancel()
		if err := errors.Join(receiver.Close(), t.Delete(ctx, queue)); err != nil {
			checks = append(checks, Check{name, Warning, fmt.Sprintf("cannot delete %s, so reply queues will pile up too: %v", queue, err)})
		}
	}()
	before := time.Now()
	if err := t.Send(ctx, []transport.Message{{Queue: queue, Body: []byte(`"` + id + `"`)}}); err != nil {
		return failed(name, "send", err)
	}
	after := time.Now()
	var got []transport.Delivery
	for len(got) == 0 {
		if got, err = receiver.Receive(ctx, 1, 200*time.Millisecond); err != nil {
			return failed(name, "receive", err)
		}
	}
	if _, err := got[0].Lease.Renew(ctx); err != nil {
		return failed(name, "renew a lease", err)
	}
	if err := got[0].Lease.Ack(ctx); err != nil {
		return failed(name, "acknowledge", err)
	}
	checks = []Check{{name, OK, "created a queue, sent, received, renewed and acknowledged; the send took " + Span(after.Sub(before))}}
	if stamp := got[0].EnqueuedAt; !stamp.IsZero() {
		if skew := max(before.Sub(stamp), stamp.Sub(after)); skew > maxSkew {
			checks = append(checks, Check{"clock", Warning, "this machine and the server differ by " + Span(skew) + ", which shifts locks and timeouts: synchronise the clock"})
		}
	}
	return checks
}

func (in *Inspector) checkStore(ctx context.Context) []Check {
	const name = "store"
	if err := in.backend.NeedStore(); err != nil {
		return []Check{{name, Warning, err.Error()}}
	}
	shard, probe := ledger.All(in.backend, "~doctor")[0], ledger.Record{Key: in.backend.NewID(), Payload: []byte("{}")}
	if _, err := shard.Write(ctx, probe.Overwrite()); err != nil {
		return failed(name, "write a row", err)
	}
	rows, listErr := shard.List(ctx, probe.Key, ledger.After(probe.Key), 1)
	if listErr == nil && len(rows) == 0 {
		listErr = errors.New("a row that was just written is missing; point Sagabus at the primary, not at a replica")
	}
	if err := errors.Join(listErr, shard.Remove(ctx, probe.Key)); err != nil {
		return failed(name, "list and delete a row", err)
	}
	return []Check{{name, OK, "wrote, listed and deleted a row"}}
}

func (in *Inspector) checkBlobs(ctx context.Context) []Check {
	const name = "blobs"
	if !in.backend.HasBlobs() {
		return []Check{{name, Warning, "there is no blob store, so a body over 64 KiB is refused: set SAGABUS_STORE_URL or SAGABUS_BLOB_URL"}}
	}
	blob := "doctor/" + in.backend.NewID()
	if err := in.backend.Upload(ctx, blob, []byte(blob)); err != nil {
		return failed(name, "write a blob", err)
	}
	content, readErr := in.backend.Download(ctx, blob, 0)
	if readErr == nil && !bytes.Equal(content, []byte(blob)) {
		readErr = errors.New("it came back changed")
	}
	if err := errors.Join(readErr, in.backend.Blobs.Delete(ctx, in.backend.Blob(blob))); err != nil {
		return failed(name, "read and delete a blob", err)
	}
	return []Check{{name, OK, "wrote, read and deleted a blob"}}
}

func (in *Inspector) checkSettings(ctx context.Context) (checks []Check) {
	const name = "settings"
	isAsked := false
	for _, driver := range []any{in.backend.Transport, in.backend.Store, in.backend.Blobs} {
		adviser, advises := driver.(drivers.Adviser)
		if !advises {
			continue
		}
		warnings, err := adviser.Warnings(ctx)
		if isAsked = true; err != nil {
			warnings = append(warnings, "cannot read the server's settings: "+err.Error())
		}
		for _, warning := range warnings {
			if c := (Check{name, Warning, warning}); !slices.Contains(checks, c) {
				checks = append(checks, c)
			}
		}
	}
	if isAsked && checks == nil {
		return []Check{{name, OK, "the server has no setting that is known to lose data"}}
	}
	return checks
}

func (in *Inspector) checkQueueSettings(ctx context.Context, service string) (checks []Check) {
	adviser, advises := in.backend.Transport.(drivers.QueueAdviser)
	if !advises || names.IsTemporary(service) {
		return nil
	}
	warnings, err := adviser.QueueWarnings(ctx, in.backend.Queue(service))
	if err != nil {
		warnings = append(warnings, "cannot read a queue's settings: "+err.Error())
	}
	for _, warning := range warnings {
		checks = append(checks, Check{"settings", Warning, warning})
	}
	return checks
}

func (in *Inspector) checkServices(ctx context.Context) []Check {
	const name = "services"
	services, err := in.Services(ctx)
	if err != nil {
		return failed(name, "count the services' messages", err)
	}
	checks := []Check{{name, OK, "found " + Count(len(services), "service")}}
	var poisoned []string
	for _, s := range services {
		checks = append(checks, in.checkQueueSettings(ctx, s.Name)...)
		if s.IsUnread {
			checks = append(checks, Check{"readers", Warning, s.Name + " has " + Count(s.Messages, "message") + " and has " + NeverRead})
		}
		if s.Poison > 0 {
			poisoned = append(poisoned, fmt.Sprintf("%s (%d)", s.Name, s.Poison))
		}
	}
	if poisoned != nil {
		checks = append(checks, Check{"poison", Warning, "messages have failed in " + strings.Join(poisoned, ", ") + ": see `sagabus poison list`"})
	}
	return checks
}
