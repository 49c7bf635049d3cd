package sagas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/dispatch"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/ledger"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Larger payloads go to blobs. A full batch of marks and a state fit one write.
const (
	maxInlineState = 192 << 10
	maxInlineMark  = 48 << 10
)

// write is a commit in the making: the state, the unlock, a mark for each
// message, the listing index and the expiry of it all.
type write struct {
	token    string
	ops      []persistence.Op
	markKeys []string
	expiry   ledger.Expiry
	uploads  []string
	joint    dispatch.Joint
	// superseded is the blob of the state that this write replaces.
	superseded string
}

var errDuplicate = errors.New("the step is discarded, since a message of its batch was handled before")

// commit reports whether the round's outcomes hold. If not, and with no error,
// some message was a duplicate and the rest must run again without it.
func (r *round) commit(ctx context.Context) (committed bool, err error) {
	w := &write{token: r.NewID()}
	defer func() {
		if committed {
			w.joint.End(nil)
		} else {
			w.joint.End(cmp.Or(err, errDuplicate))
		}
	}()
	if err = r.addMarks(ctx, w); err == nil && len(w.markKeys) > 0 {
		err = r.addState(ctx, w)
	}
	if err != nil || len(w.markKeys) == 0 {
		r.abandon(ctx, w.uploads)
		return err == nil, err
	}
	w.ops = append(w.ops, r.Retain(w.expiry))

	conflict, err := r.store(ctx, w)
	switch {
	case err != nil:
		r.abandon(ctx, nil) // the write may yet land, and then needs its uploads
		return false, err
	case conflict == "":
		r.Discard(ctx, w.superseded)
		return true, nil
	}
	r.abandon(ctx, w.uploads)
	if !slices.Contains(w.markKeys, conflict) {
		return false, ledger.ErrBusy
	}
	suspectHandled(r.tried)
	return false, nil
}

func (r *round) abandon(ctx context.Context, uploads []string) {
	if r.hold != nil {
		r.hold.Release(ctx)
	}
	r.Discard(ctx, uploads...)
}

func (r *round) addMarks(ctx context.Context, w *write) error {
	hasLinks := false
	for _, t := range r.tried {
		if t.outbox = ""; t.proposed == nil {
			continue
		}
		// Links follow the commit, and no send of this step or a later one may be put
		// ahead of them. A redelivery must learn from the mark that the receipt was handed on.
		m := t.proposed
		hasLinks = hasLinks || len(m.Link)+len(m.Unlink) > 0
		if !hasLinks && !t.HandsOn(m.Sends) && w.joint.Add(t.ctx, r.Backend, m.Sends) {
			m.sent, m.Sends = m.Sends, nil
		}
		payload, err := envelope.Marshal(t.proposed)
		if err != nil {
			return storage.Refuse(err)
		}
		record := ledger.Record{Key: t.markKey(), Header: ledger.Header{Token: w.token}}
		if err := r.fill(ctx, w, &record, payload, maxInlineMark); err != nil {
			return err
		}
		if t.proposed.blob = record.Blob; record.Blob != "" {
			w.expiry.Blobs = append(w.expiry.Blobs, record.Blob)
		}
		w.ops, w.markKeys = append(w.ops, record.Save()), append(w.markKeys, record.Key)
		if t.Unqueued && t.proposed.hasWork() {
			outbox := r.Expire(time.Now().Add(min(t.Lease, r.Retention/2)), ledger.Expiry{Outbox: record.Key})
			w.ops, t.outbox = append(w.ops, outbox), outbox.Key
		}
	}
	w.expiry.Rows = slices.Clone(w.markKeys)
	return nil
}

func (r *round) fill(ctx context.Context, w *write, record *ledger.Record, payload []byte, limit int) error {
	err := r.Fill(ctx, record, payload, limit)
	if record.Blob != "" {
		w.uploads = append(w.uploads, record.Blob)
	}
	return err
}

func (r *round) addState(ctx context.Context, w *write) error {
	var changed ledger.Record
	if r.state != r.loaded {
		payload, err := envelope.Marshal(r.state)
		if err != nil {
			return storage.Refuse(err)
		}
		if err := r.fill(ctx, w, &changed, payload, maxInlineState); err != nil {
			return err
		}
	}
	// Only now, since an upload can take longer than the lock lasts.
	record := r.record.Unlocked()
	if r.hold != nil {
		record = r.hold.End()
	}
	switch {
	case r.state != r.loaded:
		r.replaceState(w, record, changed)
	case record.Exists() && record.IsEmpty(): // only a lock, ours or a dead holder's
		w.ops = append(w.ops, record.Delete())
	case r.hold != nil:
		w.ops = append(w.ops, record.Save())
	}
	return nil
}

func (r *round) replaceState(w *write, old, record ledger.Record) {
	record.Key, record.Version = old.Key, old.Version
	if w.superseded = old.Blob; old.Blob != "" {
		w.expiry.Blobs = append(w.expiry.Blobs, old.Blob)
	}
	listing := r.listingKey(r.state)
	if r.state.Status.IsFinal() {
		record.Guard = r.state.Run
		w.expiry.Guarded = map[string]string{record.Key: record.Guard}
		w.expiry.Rows, w.expiry.Elsewhere = append(w.expiry.Rows, listing), r.state.Links
		if record.Blob != "" {
			w.expiry.Blobs = append(w.expiry.Blobs, record.Blob)
		}
	}
	w.ops = append(w.ops, record.Save())
	if r.loaded != nil && r.loaded.Status == r.state.Status {
		return
	}
	w.ops = append(w.ops, ledger.Record{Key: listing}.Overwrite())
	if r.loaded != nil {
		w.ops = append(w.ops, ledger.Record{Key: r.listingKey(r.loaded)}.Delete())
	}
}

// store returns the key of the row that made the write fail, if it did. The
// state's row may be someone else's by now, so the proof that a conflict was
// with this very write is its token in a mark, which never changes.
func (r *round) store(ctx context.Context, w *write) (conflictKey string, err error) {
	for {
		err := r.WriteAndSend(ctx, w.ops, w.joint.Messages)
		conflict, isConflict := errors.AsType[*persistence.ConflictError](err)
		if !isConflict {
			return "", err
		}
		first, err := r.Load(ctx, w.markKeys[0])
		if err != nil || first.Token == w.token {
			return "", err
		}
		if first.Exists() {
			return first.Key, nil
		}
		key := w.ops[conflict.Index].Key
		if ledger.Parts(key)[0] != ledger.Listing {
			return key, nil
		}
		w.ops = slices.Delete(w.ops, conflict.Index, conflict.Index+1) // already gone
	}
}
