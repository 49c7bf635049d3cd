//go:build linux

package crash

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"path"
	"slices"
	"strings"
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

const (
	handledMark safeguard = "the handled mark"
	fence       safeguard = "the fence"
	storedSends safeguard = "the stored sends"
)

// tap sits between a process's bus and its drivers, and reports what passes.
type tap struct {
	*probe
	without   safeguard
	isSealing bool
}

func openTapped(s settings, p *probe, logger *slog.Logger) (*backend.Backend, error) {
	t := &tap{probe: p, without: s.Without, isSealing: s.Keys == keys}
	b, err := backend.Open(context.Background(), s.URL, append(s.options(logger), backend.WithKeyList(s.Keys))...)
	if err != nil {
		return nil, err
	}
	inner := seam.Open(b)
	inner.Transport, inner.Store, inner.Blobs = tappedTransport{inner.Transport, t}, tappedStore{inner.Store, t}, tappedBlobs{inner.Blobs, t}
	return b, nil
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
	t.inspectMessages(msgs)
	err := t.Transport.Send(ctx, msgs)
	if t.noteFailure(err); err == nil {
		t.note(sent, "")
	}
	return err
}

func (t *tap) inspectMessages(msgs []transport.Message) {
	for _, m := range msgs {
		t.inspect("a message for "+m.Queue, m.Body)
	}
}

// Joins is false in a worker that is to die between a commit and its send.
func (t tappedTransport) Joins(s persistence.Store) bool {
	joiner, isJoiner := t.Transport.(transport.Joiner)
	return isJoiner && !t.mustDie.Load() && joiner.Joins(s.(tappedStore).Store)
}

func (t tappedTransport) Commit(ctx context.Context, s persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	began, ops := time.Now(), j.Ops
	j.Ops = t.sabotage(ops)
	t.inspectMessages(j.Messages)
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
	if t.inspect("a blob", content); !bodies.IsConsumed(content) {
		t.note(uploading, ledger.Escape(path.Base(k.Name)))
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

// The first parts of the keys of an upload's note and of an expiry.
const uploadNote, expiry = "b", "x"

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
		if parts := ledger.Parts(ops[0].Key); parts[0] == uploadNote {
			t.note(noteFailed, parts[1])
		}
		return nil, err
	}
	t.noteWrite(ops, began)
	return versions, nil
}

func (t *tap) noteWrite(ops []persistence.Op, began time.Time) {
	var isPurge, holdsSend bool
	for _, op := range ops {
		t.inspect("a row of the kind "+op.Key[:1], op.Value)
		switch parts := ledger.Parts(op.Key); {
		case parts[0] == uploadNote:
			t.note(uploadNoted, parts[1])
		case parts[0] == expiry && op.Action == persistence.Delete && parts[1] < ledger.Stamp(began):
			t.note(expired, "")
			isPurge = true
		case isMark(op.Key) && op.Action == persistence.Delete:
			t.note(markPurged, "")
		case isMark(op.Key) && op.Action == persistence.Insert:
			t.report(event{Kind: committed, Subject: parts[2], At: began})
			// A lost reply could be covered by a timeout, but a lost debit cannot. An
			// encrypted mark does not show its sends, but each step of a transfer has some.
			holdsSend = holdsSend || bytes.Contains(op.Value, []byte(`"crash.debit"`)) || t.isSealing && parts[1] == transfers
		}
	}
	if holdsSend && t.mustDie.Load() {
		t.die(diedAfterCommit)
	}
	if isPurge && t.mustDieInPurge.Load() {
		t.die(diedInPurge)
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
