//go:build linux

package crash

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// safeguard is a mechanism that a tap can take out, to show that the audit
// notices.
type safeguard string

const (
	handledMark safeguard = "the handled mark"
	fence       safeguard = "the fence"
	storedSends safeguard = "the stored sends"
)

// tap sits between a process's bus and its drivers, and reports what passes.
type tap struct {
	report             func(event)
	without            safeguard
	mustDie, wasPaused atomic.Bool
}

func (t *tap) open(s settings, logger *slog.Logger) (*backend.Backend, error) {
	b, err := backend.Open(context.Background(), s.URL, backend.WithStore(s.StoreURL), backend.WithLogger(logger))
	if err != nil {
		return nil, err
	}
	inner := seam.Open(b)
	inner.Transport, inner.Store, inner.Blobs = tappedTransport{inner.Transport, t}, tappedStore{inner.Store, t}, tappedBlobs{inner.Blobs, t}
	return b, nil
}

func (t *tap) note(k kind, subject string) {
	t.report(event{Kind: k, Subject: subject, At: time.Now()})
}

func (t *tap) noteFailure(err error) {
	if err == nil || storage.IsConflict(err) || errors.Is(err, persistence.ErrNotFound) {
		return
	}
	if t.note(callFailed, ""); strings.Contains(err.Error(), "free space") {
		t.note(diskRefused, "")
	}
}

type tappedTransport struct {
	transport.Transport
	*tap
}

func (t tappedTransport) Send(ctx context.Context, msgs []transport.Message) error {
	err := t.Transport.Send(ctx, msgs)
	if t.noteFailure(err); err == nil {
		t.note(sent, "")
	}
	return err
}

// Joins is false in a worker that is to die between a commit and its send.
func (t tappedTransport) Joins(s persistence.Store) bool {
	joiner, isJoiner := t.Transport.(transport.Joiner)
	return isJoiner && !t.mustDie.Load() && joiner.Joins(s.(tappedStore).Store)
}

func (t tappedTransport) Commit(ctx context.Context, s persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	began, ops := time.Now(), j.Ops
	j.Ops = t.sabotage(ops)
	versions, err := t.Transport.(transport.Joiner).Commit(ctx, s.(tappedStore).Store, j)
	if t.noteFailure(err); err == nil {
		t.note(sentJointly, "")
		t.noteWrite(ops, began)
	}
	return versions, err
}

type tappedBlobs struct {
	claimcheck.Store
	*tap
}

func (t tappedBlobs) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	content, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	if !bodies.IsConsumed(content) {
		t.note(uploading, k.Name)
	}
	err = t.Store.Put(ctx, k, bytes.NewReader(content))
	t.noteFailure(err)
	return err
}

func (t tappedBlobs) Delete(ctx context.Context, k claimcheck.Key) error {
	err := t.Store.Delete(ctx, k)
	t.noteFailure(err)
	return err
}

type tappedStore struct {
	persistence.Store
	*tap
}

// An instance's row is s:SAGA:KEY, and its marks are s:SAGA:KEY:MESSAGE.
func isMark(key string) bool {
	parts := ledger.Parts(key)
	return parts[0] == ledger.Instance && len(parts) == 4
}

func isAccount(key string) bool {
	parts := ledger.Parts(key)
	return parts[0] == ledger.Instance && len(parts) == 3 && parts[1] == accounts
}

func (t tappedStore) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	row, err := t.Store.Get(ctx, p, key)
	if t.noteFailure(err); err == nil && isMark(key) {
		t.note(markFound, "")
	}
	return row, err
}

func (t tappedStore) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	began := time.Now()
	versions, err := t.Store.Write(ctx, p, t.sabotage(ops))
	if t.noteFailure(err); err != nil {
		return nil, err
	}
	t.noteWrite(ops, began)
	return versions, nil
}

func (t *tap) noteWrite(ops []persistence.Op, began time.Time) {
	for _, op := range ops {
		if parts := ledger.Parts(op.Key); parts[0] == "b" {
			t.note(uploadNoted, parts[1])
		}
		if !isMark(op.Key) || op.Action != persistence.Insert {
			continue
		}
		t.report(event{Kind: committed, Subject: ledger.Parts(op.Key)[2], At: began})
		// A lost reply could be covered by a timeout, but a lost debit cannot.
		if bytes.Contains(op.Value, []byte(`"crash.debit"`)) && t.mustDie.Load() {
			t.die(diedAfterCommit)
		}
	}
}

func (t *tap) sabotage(ops []persistence.Op) []persistence.Op {
	ops = slices.Clone(ops)
	for i := range ops {
		switch op := &ops[i]; {
		case t.without == handledMark && isMark(op.Key):
			op.Key = ledger.Key(op.Key, rand.Text()) // where nobody looks
		case t.without == storedSends && isMark(op.Key):
			header, _, _ := bytes.Cut(op.Value, []byte("\n"))
			op.Value = slices.Concat(header, []byte("\n{}"))
		// Only for the late holder, or another's unfenced write could undo the damage.
		case t.without == fence && isAccount(op.Key) && t.wasPaused.Load():
			if op.Version = ""; op.Action == persistence.Update {
				op.Action = persistence.Put
			}
		}
	}
	return ops
}
