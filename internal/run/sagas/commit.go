package sagas

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// maxInlineState is the size above which a state moves to a blob.
const maxInlineState = 192 << 10

// write is a commit in the making: the state, the unlock, a mark for each
// message, the listing index and the expiry of it all.
type write struct {
	token    string
	ops      []persistence.Op
	markKeys []string
	expiry   ledger.Expiry
	uploads  []string
	joint    dispatch.Joint
	// state is the instance's new row, if the write has one. It gets its version from the store.
	state ledger.Record
	// superseded is the blob of the state that this write replaces.
	superseded string
}

var errDuplicate = errors.New("the step is discarded, since a message of its batch was handled before")

// commit reports whether the batch's decisions hold. If not, and with no error,
// some message was a duplicate and the rest must run again without it.
func (b *batch) commit(ctx context.Context) (committed bool, err error) {
	w := &write{token: b.NewID()}
	defer func() {
		if committed {
			w.joint.End(nil)
		} else {
			w.joint.End(cmp.Or(err, errDuplicate))
		}
	}()
	if err = b.addMarks(ctx, w); err == nil && len(w.markKeys) > 0 {
		err = b.addState(ctx, w)
	}
	if err != nil || len(w.markKeys) == 0 {
		b.abandon(ctx, w.uploads)
		return err == nil, err
	}
	w.ops = append(w.ops, b.Retain(w.expiry))

	conflict, err := b.store(ctx, w)
	switch {
	case err != nil:
		b.abandon(ctx, nil) // the write may yet land, and then needs its uploads
		return false, err
	case conflict == "":
		if !b.Optimistic {
			b.recall.keep(b.Instance, w.state)
		}
		b.Keep(ctx, w.uploads...)
		b.Discard(ctx, w.superseded)
		return true, nil
	}
	b.abandon(ctx, w.uploads)
	if !slices.Contains(w.markKeys, conflict) {
		return false, ledger.ErrBusy
	}
	checkMarksFirst(b.decided)
	return false, nil
}

func (b *batch) abandon(ctx context.Context, uploads []string) {
	if b.hold != nil {
		b.hold.Release(ctx)
	}
	b.Discard(ctx, uploads...)
}

func (b *batch) addMarks(ctx context.Context, w *write) error {
	hasLinks := false
	for _, d := range b.decided {
		m := d.decision.mark
		if d.plannedNotes = nil; m == nil {
			continue
		}
		// Links follow the commit, and no send of this step or a later one may be put
		// ahead of them. An older build learns of a receipt handed on only from the sends.
		m.NoteOwed(d.In.Envelope)
		hasLinks = hasLinks || m.HasLinks()
		if !hasLinks && !m.HandedOn && w.joint.Add(d.ctx, b.Backend, m.Sends) {
			m.Sent, m.Sends = m.Sends, nil
		}
		if !m.HasWork() && d.decision.err == nil && (d.In.Envelope.Part == nil || d.decision.isReported) {
			w.joint.Acknowledge(b.Backend, d.EarlyAck)
		}
		row, err := m.Row(ctx, b.Shard, d.markKey())
		if row.Token = w.token; row.Blob != "" {
			w.uploads, w.expiry.Blobs = append(w.uploads, row.Blob), append(w.expiry.Blobs, row.Blob)
		}
		if err != nil {
			return err
		}
		w.ops, w.markKeys = append(w.ops, row.Save()), append(w.markKeys, row.Key)
		d.plannedNotes = d.notesFor(m)
		w.ops = append(w.ops, d.plannedNotes...)
	}
	w.expiry.Rows = slices.Clone(w.markKeys)
	return nil
}

func (b *batch) addState(ctx context.Context, w *write) error {
	changed := ledger.Record{Key: b.stateKey()}
	if b.state != b.loaded {
		payload, err := envelope.Marshal(b.state)
		if err != nil {
			return storage.Refuse(err)
		}
		err = b.Fill(ctx, &changed, payload, maxInlineState)
		if w.uploads = append(w.uploads, changed.Blob); err != nil {
			return err
		}
	}
	// Only now, since an upload can take longer than the lock lasts.
	record := b.record.Unlocked()
	if b.hold != nil {
		record = b.hold.End()
	}
	switch {
	case b.state != b.loaded:
		b.replaceState(w, record, changed)
		b.addFamily(w)
	case record.Exists() && record.IsEmpty(): // only a lock, ours or a dead holder's
		w.ops = append(w.ops, record.Delete())
	case b.hold != nil:
		w.ops = append(w.ops, record.Save())
	}
	return nil
}

func (b *batch) replaceState(w *write, old, record ledger.Record) {
	record.Key, record.Version = old.Key, old.Version
	if !b.state.isFinal() && (b.state.Forks.Opened > 0 || b.state.Parent != nil) {
		record.Format = ledger.FormatWithJoins
	}
	if w.superseded = old.Blob; old.Blob != "" {
		w.expiry.Blobs = append(w.expiry.Blobs, old.Blob)
	}
	listing := b.listingKey(b.state)
	if b.state.Status.IsFinal() {
		record.Guard = b.state.Run
		w.expiry.Guarded = map[string]string{record.Key: record.Guard}
		w.expiry.Rows, w.expiry.Elsewhere = append(w.expiry.Rows, listing), b.state.Links
		if record.Blob != "" {
			w.expiry.Blobs = append(w.expiry.Blobs, record.Blob)
		}
	}
	w.ops = append(w.ops, record.Save())
	w.state, w.state.Version = record, ""
	// A finished run keeps its place in the listing until it expires.
	isSameRun := b.loaded != nil && !b.loaded.isFinal()
	if isSameRun && b.loaded.Status == b.state.Status {
		return
	}
	w.ops = append(w.ops, ledger.Record{Key: listing, Payload: searchTermsOf(b.ID, b.state)}.Overwrite())
	if isSameRun {
		w.ops = append(w.ops, ledger.Record{Key: b.listingKey(b.loaded)}.Delete())
	}
}

// store returns the key of the row that made the write fail, if it did. The
// state's row may be someone else's by now, so the proof that a conflict was
// with this very write is its token in a mark, which never changes.
func (b *batch) store(ctx context.Context, w *write) (conflictKey string, err error) {
	for {
		versions, err := b.WriteJointly(ctx, w.ops, w.joint.Messages, w.joint.Acks)
		if i := slices.IndexFunc(w.ops, func(op persistence.Op) bool { return op.Key == w.state.Key }); err == nil && i >= 0 {
			w.state.Version = versions[i]
		}
		conflict, isConflict := errors.AsType[*persistence.ConflictError](err)
		if !isConflict {
			return "", err
		}
		first, err := b.Load(ctx, w.markKeys[0])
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
