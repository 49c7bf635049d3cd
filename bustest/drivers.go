package bustest

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// newBackend returns a process's view of the storage or, for nil, the scenario's.
// Each has its own ids and chance, so that none depends on who else has run.
func (w *World) newBackend(p *process) *backend.Backend {
	var number, seed uint64
	if p != nil {
		number = uint64(p.rank)
	}
	if w.chaos != nil {
		seed = w.chaos.seed
	}
	d, b := driver{w, p}, storage.New()
	b.Transport, b.Store, b.Blobs = queueDriver{d}, storeDriver{d}, blobDriver{d}
	b.Logger, b.Process = slog.New(slog.DiscardHandler), new(storage.Process)
	b.Warned = nil // a test may leave a service out, and nobody reads the log
	b.Parallel, b.Simulator = 1, simulator{d}
	var ids atomic.Uint64
	b.NewID = func() string {
		id := uuid.UUID{6: 0x80}
		binary.BigEndian.PutUint32(id[:], uint32(number))
		binary.BigEndian.PutUint64(id[8:], 1<<63|ids.Add(1))
		return id.String()
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, number))
	b.Random = func() float64 {
		mu.Lock()
		defer mu.Unlock()
		return random.Float64()
	}
	return seam.Wrap[backend.Backend](b)
}

// newArchive is not made by backend.New, so that no setting of the machine reaches a simulation.
func newArchive() *backend.Backend {
	b := storage.New()
	b.Transport, b.Store, b.Blobs = memory.NewTransport(), memory.NewStore(), memory.NewBlobs()
	return seam.Wrap[backend.Backend](b)
}

type driver struct {
	w       *World
	process *process
}

type runKey struct{}

// runOf returns the delivery that makes a call. Calls outside one get nil, and
// pass the scheduler by.
func (d driver) runOf(ctx context.Context) *run {
	if r, _ := ctx.Value(runKey{}).(*run); r != nil && r.process == d.process {
		return r
	}
	return nil
}

func (driver) Close() error { return nil }

type storeDriver struct{ driver }

func (d storeDriver) IsDistributed() bool { return d.w.store.IsDistributed() }

func (d storeDriver) Get(ctx context.Context, p persistence.Partition, key string) (row persistence.Row, err error) {
	err = d.runOf(ctx).call(reading, key, func() (err error) {
		row, err = d.w.store.Get(ctx, p, key)
		return err
	})
	return row, err
}

func (d storeDriver) List(ctx context.Context, p persistence.Partition, from, to string, limit int) (rows []persistence.Row, err error) {
	err = d.runOf(ctx).call(reading, p.Name+from, func() (err error) {
		rows, err = d.w.store.List(ctx, p, from, to, limit)
		return err
	})
	return rows, err
}

func (d storeDriver) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) (versions []persistence.Version, err error) {
	err = d.runOf(ctx).call(kindOfWrite(ctx, ops), p.Name, func() (err error) {
		d.runOf(ctx).archiveRows(p, ops)
		versions, err = d.w.store.Write(ctx, p, ops)
		return err
	})
	if err != nil {
		return nil, err
	}
	return versions, nil
}

// kindOfWrite knows a renewal by its deadline, which is the end of the lock.
func kindOfWrite(ctx context.Context, ops []persistence.Op) operation {
	if len(ops) != 1 || !ops[0].Volatile {
		return writing
	}
	header, _, _ := bytes.Cut(ops[0].Value, []byte("\n"))
	if !bytes.Contains(header, []byte(`"holder"`)) {
		return unlocking
	}
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return renewing
	}
	return locking
}

type blobDriver struct{ driver }

func (d blobDriver) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	return d.runOf(ctx).call(uploading, k.Name, func() error { return d.w.blobs.Put(ctx, k, r) })
}

func (d blobDriver) Open(ctx context.Context, k claimcheck.Key) (content io.ReadCloser, err error) {
	err = d.runOf(ctx).call(downloading, k.Name, func() (err error) {
		content, err = d.w.blobs.Open(ctx, k)
		return err
	})
	return content, err
}

func (d blobDriver) Delete(ctx context.Context, k claimcheck.Key) error {
	return d.runOf(ctx).call(deleting, k.Name, func() error {
		d.runOf(ctx).archiveBlob(k)
		return d.w.blobs.Delete(ctx, k)
	})
}
