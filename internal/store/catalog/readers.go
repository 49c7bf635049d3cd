package catalog

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

const (
	// RenewEvery is how often a process says that it is still there.
	RenewEvery = time.Minute
	// LiveFor allows for a failed renewal and for clocks that differ.
	LiveFor = 3 * RenewEvery
	// AnyType stands for the types that a process has no other handler for.
	AnyType = "*"
)

// Reader is a process that reads a service's queue.
type Reader struct {
	// Handles has the names of the handlers of each message type.
	Handles map[string][]string `json:"handles"`
	Until   time.Time           `json:"until"`
	// BusySince is when its longest running handler began, if that one is slow.
	BusySince time.Time `json:"busySince,omitzero"`
	Schedules Schedules `json:"schedules,omitempty"`
}

// Renew says that a process is live for some minutes more. It also writes the row that
// says when the queue last had a reader, which stays for good.
func Renew(ctx context.Context, b *storage.Backend, service, process string, r Reader) error {
	now := time.Now().UTC()
	r.Until = now.Add(LiveFor)
	reader, _ := json.Marshal(r) // strings and times cannot fail
	lastRead, _ := json.Marshal(now)
	// The last row comes last, or the service would seem to have run without its schedules.
	rows := append(r.Schedules.seen(service, lastRead),
		ledger.Record{Key: ledger.Key(ledger.Reader, service, process), Payload: reader},
		ledger.Record{Key: ledger.Key(ledger.Reader, service), Payload: lastRead})
	for chunk := range slices.Chunk(rows, persistence.MaxOps) {
		ops := make([]persistence.Op, len(chunk))
		for i, row := range chunk {
			ops[i] = row.Overwrite()
			ops[i].Volatile = true
		}
		if _, err := Shard(b).Write(ctx, ops...); err != nil {
			return err
		}
	}
	return nil
}

// Withdraw says that a process no longer reads the queue.
func Withdraw(ctx context.Context, b *storage.Backend, service, process string) error {
	return Shard(b).Remove(ctx, ledger.Key(ledger.Reader, service, process))
}

// LastRead returns when a process of the service was last live, or zero for never.
func LastRead(ctx context.Context, b *storage.Backend, service string) (last time.Time, err error) {
	record, err := Shard(b).Load(ctx, ledger.Key(ledger.Reader, service))
	if err == nil && record.Exists() {
		err = record.Decode(&last)
	}
	return last, err
}

// Readers are the processes of a service that were live at one moment.
type Readers struct {
	live   []Reader
	listed time.Time
}

// LiveReaders lists a service's processes, and deletes the rows of those that died. With
// no store it finds none.
func LiveReaders(ctx context.Context, b *storage.Backend, service string) (*Readers, error) {
	readers := &Readers{listed: time.Now()}
	if !b.HasStore() {
		return readers, nil
	}
	from, to := ledger.Under(ledger.Reader, service)
	return readers, Shard(b).Pages(ctx, from, to, func(page []ledger.Record) error {
		for _, record := range page {
			var r Reader
			if record.Decode(&r) == nil && r.Until.After(readers.listed) {
				readers.live = append(readers.live, r)
			} else {
				_, _ = Shard(b).Write(ctx, record.Delete()) // the next listing tries again
			}
		}
		return nil
	})
}

// Age returns how long ago the processes were listed.
func (r *Readers) Age() time.Duration { return time.Since(r.listed) }

// Any reports whether the service has a live process.
func (r *Readers) Any() bool { return len(r.live) > 0 }

// Handle reports whether any of them has a handler for the type whose name fits.
func (r *Readers) Handle(messageType string, fits func(handler string) bool) bool {
	return slices.ContainsFunc(r.live, func(reader Reader) bool {
		handlers := reader.Handles[messageType]
		if len(handlers) == 0 {
			handlers = reader.Handles[AnyType]
		}
		return slices.ContainsFunc(handlers, fits)
	})
}
