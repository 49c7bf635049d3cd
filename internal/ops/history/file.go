package history

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Put stores records at once, with the default settings, and gives each an ID
// if it has none. Tests fill a history with it, without running a service.
func Put(ctx context.Context, b *storage.Backend, records ...Record) error {
	f := newFiler(b, Defaults())
	entries := make([]entry, len(records))
	for i, r := range records {
		r.ID = cmp.Or(r.ID, newID(moment{Time: r.Start, sequence: sequence.Add(1)}, f.process))
		var err error
		if entries[i], err = f.encode(r); err != nil {
			return err
		}
	}
	_, err := f.file(ctx, entries)
	return err
}

// filer turns records into rows. It files one batch at a time.
type filer struct {
	Settings
	backend *storage.Backend
	process string

	shards      []ledger.Shard
	tallies     []tally
	hasSettings bool
}

func newFiler(b *storage.Backend, s Settings) *filer {
	shards := ledger.All(b, owner)
	return &filer{Settings: s, backend: b, process: newProcessID(), shards: shards, tallies: make([]tally, len(shards))}
}

// entry is the rows of one record.
type entry struct {
	shard, size int
	rows        []persistence.Op
}

func (f *filer) encode(r Record) (entry, error) {
	whole, err := fit(&r, f.MaxRecordSize)
	brief, briefErr := envelope.Encode(r.brief())
	key := ledger.Key(conversationPrefix(r.Message.CorrelationID), r.ID)
	e := entry{shard: shardOf(f.backend, r.Message.CorrelationID).Number}
	e.put(key, whole)
	e.put(ledger.Key(servicePrefix(r.Service), r.ID), brief)
	if r.Saga.Name != "" {
		e.put(ledger.Key(instancePrefix(r.Service, r.Saga.Name, r.Saga.Instance), r.ID), []byte(key))
	}
	return e, errors.Join(err, briefErr)
}

func (e *entry) put(key string, payload []byte) {
	op := ledger.Record{Key: key, Payload: payload}.Overwrite()
	op.Volatile = true
	e.rows, e.size = append(e.rows, op), e.size+2*len(key)+len(op.Value) // the expiry holds the key too
}

// file returns how many entries it could not store.
func (f *filer) file(ctx context.Context, entries []entry) (lost int, err error) {
	if !f.hasSettings {
		// It comes first, since without it nothing is purged.
		payload, _ := json.Marshal(storedSettings{MaxSize: f.MaxSize}) // numbers cannot fail
		if _, err := f.shards[0].Write(ctx, ledger.Record{Key: settingsKey(), Payload: payload}.Overwrite()); err != nil {
			return len(entries), err
		}
		f.hasSettings = true
	}
	left, errs := make([][]entry, len(f.shards)), make([]error, len(f.shards))
	for _, e := range entries {
		left[e.shard] = append(left[e.shard], e)
	}
	var writes sync.WaitGroup
	for n := range f.shards {
		if len(left[n]) == 0 {
			continue
		}
		writes.Go(func() {
			for len(left[n]) > 0 && errs[n] == nil {
				left[n], errs[n] = f.writeSome(ctx, n, left[n])
			}
		})
	}
	writes.Wait()
	for n := range f.shards {
		lost += len(left[n])
	}
	return lost, cmp.Or(errs...)
}

// writeSome stores as many entries as one write takes, and returns the others.
func (f *filer) writeSome(ctx context.Context, n int, entries []entry) (rest []entry, err error) {
	var ops []persistence.Op
	var expiry ledger.Expiry
	size := 0
	for rest = entries; len(rest) > 0; rest = rest[1:] {
		e := rest[0]
		if len(ops)+len(e.rows) > persistence.MaxOps-2 || size+e.size > persistence.MaxWriteBytes/2 {
			break
		}
		ops, size = append(ops, e.rows...), size+e.size
	}
	for _, op := range ops {
		expiry.Rows = append(expiry.Rows, op.Key)
	}
	until := time.Now().Add(f.Retention)
	ops = append(ops, f.shards[n].Expire(until, expiry), f.count(&f.tallies[n], size, until))
	ops[len(ops)-2].Volatile, ops[len(ops)-1].Volatile = true, true
	if _, err := f.shards[n].Write(ctx, ops...); err != nil {
		return entries, err
	}
	return rest, nil
}

// tally is the usage row that a process is adding to in one shard.
type tally struct {
	usage
	number int
	// closesAt bounds the expiries that the row counts.
	closesAt time.Time
}

// count starts a new row often enough for the size cap to remove little more than
// it must, and seldom enough for a sweep to read them all.
func (f *filer) count(t *tally, size int, until time.Time) persistence.Op {
	const rowsPerCap, rowsPerRetention = 256, 24
	if t.Bytes >= f.MaxSize/rowsPerCap || until.After(t.closesAt) {
		*t = tally{number: t.number + 1, closesAt: until.Add(f.Retention / rowsPerRetention)}
	}
	t.Bytes, t.ExpiresAt = t.Bytes+int64(size), until.UTC()
	payload, _ := json.Marshal(t.usage) // the time is at most 292 years off
	return ledger.Record{Key: ledger.Key(ledger.History, usageRows, f.process, strconv.Itoa(t.number)), Payload: payload}.Overwrite()
}
