package sagas

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// A step's sends leave after its commit, so those of a later step could overtake
// them: after a crash, an undo could enter its session before the work that it undoes.
// A step that sends in a session therefore commits an "unsent" row, and deletes it once
// the sends have left. Before it sends, it sends for every earlier row that is still
// there. A session takes each message once, so it does no harm if both do.

// notesFor returns the rows that stand for a committed mark until it is replayed.
func (d *delivery) notesFor(mark *outbox.Record) (notes []persistence.Op) {
	var expiry ledger.Expiry
	after := d.Backend.Retention
	if s := d.decision.state; s != nil && mark.IsOrdered() {
		from, _ := d.instance.unsentRange()
		key := from + ledger.Key(ledger.Stamp(time.UnixMicro(s.Position)), d.In.Envelope.Identity())
		notes, expiry.Rows = append(notes, ledger.Record{Key: key}.Overwrite()), []string{key}
	}
	// No queue will bring a direct call back after a crash, so housekeeping stands in.
	if d.Unqueued && mark.HasWork() {
		expiry.Outbox, after = d.markKey(), min(d.LeaseTime, after/2)
	} else if notes == nil {
		return nil
	}
	return append(notes, d.instance.Expire(time.Now().Add(after), expiry))
}

// removeNotes may fail: at worst the sends go twice, and the expiry deletes the rows.
func (d *delivery) removeNotes() {
	if len(d.notes) == 0 {
		return
	}
	deletions := make([]persistence.Op, len(d.notes))
	for i, note := range d.notes {
		deletions[i] = ledger.Record{Key: note.Key}.Delete()
	}
	_, _ = d.instance.Write(d.ctx, deletions...)
}

func (i Instance) unsentRange() (from, to string) { return ledger.Under(ledger.Unsent, i.Saga, i.ID) }

// sendEarlierSteps appends to their sessions what the steps before this one have not yet.
func (d *delivery) sendEarlierSteps() error {
	var keys []string
	from, to := d.instance.unsentRange()
	err := d.instance.Pages(d.ctx, from, to, func(page []ledger.Record) error {
		for _, row := range page {
			keys = append(keys, row.Key)
		}
		return nil
	})
	identity := d.In.Envelope.Identity()
	own := slices.IndexFunc(keys, func(key string) bool { return identityIn(key) == identity })
	if err != nil || own < 0 {
		return err
	}
	if d.notes == nil { // another delivery of this message made the commit
		d.notes = []persistence.Op{{Key: keys[own]}}
	}
	for _, key := range keys[:own] {
		// A refusal is for the earlier step's own message to report, and holds up nobody.
		if err := d.instance.sendInSessions(d.ctx, identityIn(key)); err != nil && !storage.IsRefusal(err) {
			return err
		}
		if err := d.instance.Remove(d.ctx, key); err != nil {
			return err
		}
	}
	return nil
}

func identityIn(unsentKey string) string {
	parts := ledger.Parts(unsentKey)
	return parts[len(parts)-1]
}

// sendInSessions replays a mark without its other sends, which would arrive twice.
func (i Instance) sendInSessions(ctx context.Context, identity string) error {
	mark, err := outbox.Load(ctx, i.Shard, ledger.Key(i.stateKey(), identity))
	if mark == nil || err != nil {
		return err
	}
	return dispatch.All(ctx, i.Backend, slices.DeleteFunc(mark.Sends, func(s collect.Send) bool {
		return s.Envelope == nil || s.Envelope.Session == "" || s.Kind == collect.Defer
	}))
}
