package sagas

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// maxFailed is how many failed parts a join's step is given.
	maxFailed = 1000
	// One AbortChildren message looks at this many parts, and aborts the children of that many.
	searchedAtOnce, abortedAtOnce = 256, 64
	// nearParts is how far apart rows may be for one listing to read them all.
	nearParts = 4 * maxBatch
)

// The kinds of row that a run with joins has. They are stored.
const (
	partRows = "p"
	// A failed part is copied to one of the failedRows, so that these can be listed alone.
	failedRows = "f"
	// The parentRow tells a child whether to start. Its payload is one of the two below.
	parentRow                       = "r"
	childrenWanted, childrenAborted = `"wanted"`, `"aborted"`
)

// family locates the rows of one run's joins.
type family struct {
	Instance
	run string
}

func (f family) key(parts ...string) string {
	return ledger.Key(append([]string{ledger.Part, f.Saga, f.ID, f.run}, parts...)...)
}

func ordinal(n int) string { return fmt.Sprintf("%09d", n) }

// place is a part's join and index.
type place struct{ join, index int }

func (f family) partKey(kind string, at place) string {
	return f.key(kind, ordinal(at.join), ordinal(at.index))
}

// partRow is a part as the store has it, and as the decisions have left it so far.
type partRow struct {
	record       ledger.Record
	stored, part Part
	isChanged    bool
}

func decodePart(record ledger.Record, at place) (*partRow, error) {
	row := &partRow{record: record, stored: Part{Join: at.join, Index: at.index}}
	if record.Exists() {
		if err := record.Decode(&row.stored); err != nil {
			return nil, err
		}
	}
	row.part = row.stored
	return row, nil
}

func (f family) loadPart(ctx context.Context, at place) (*partRow, error) {
	record, err := f.Load(ctx, f.partKey(partRows, at))
	if err != nil {
		return nil, err
	}
	return decodePart(record, at)
}

func (row *partRow) encoded() ledger.Record {
	record := row.record
	record.Payload, _ = envelope.Marshal(row.part) // strings and numbers cannot fail
	return record
}

func (b *batch) family() family { return family{b.Instance, b.state.Run} }

// loadParts reads the rows that the messages may change. Parts mostly end in about
// the order of their forks, so one request usually reads them all.
func (b *batch) loadParts(ctx context.Context, deliveries []*delivery) error {
	var places []place
	for _, d := range deliveries {
		if p := b.rules.partOf(b.state, &d.input); p != nil {
			places = append(places, place{p.Join, p.Index})
		}
	}
	if len(places) == 0 {
		return nil
	}
	slices.SortFunc(places, comparePlaces)
	places = slices.Compact(places)
	rows := make([]*partRow, len(places))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(b.Parallel)
	for next := 0; next < len(places); {
		first := next
		for next < len(places) && places[next].join == places[first].join && places[next].index-places[first].index < nearParts {
			next++
		}
		near, into := places[first:next], rows[first:next]
		reads.Go(func() error { return b.family().loadNear(ctx, near, into) })
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	b.parts = make(map[place]*partRow, len(places))
	for i, at := range places {
		b.parts[at] = rows[i]
	}
	return nil
}

func comparePlaces(a, b place) int { return cmp.Or(a.join-b.join, a.index-b.index) }

func (f family) loadNear(ctx context.Context, places []place, into []*partRow) (err error) {
	if len(places) == 1 {
		into[0], err = f.loadPart(ctx, places[0])
		return err
	}
	records, err := f.List(ctx, f.partKey(partRows, places[0]), ledger.After(f.partKey(partRows, places[len(places)-1])), nearParts)
	for i := 0; err == nil && i < len(places); i++ {
		record := ledger.Record{Key: f.partKey(partRows, places[i])}
		if n, isThere := slices.BinarySearchFunc(records, record.Key, func(r ledger.Record, key string) int { return strings.Compare(r.Key, key) }); isThere {
			record = records[n]
		}
		into[i], err = decodePart(record, places[i])
	}
	return err
}

// partsFor returns the part that a message may change, as the batch has left it so far.
func (b *batch) partsFor(d *delivery) []Part {
	if p := b.rules.partOf(b.state, &d.input); p != nil {
		return []Part{b.parts[place{p.Join, p.Index}].part}
	}
	return nil
}

// findChildren reads on from the cursor, for the parts that have a live child.
func (b *batch) findChildren(ctx context.Context, res *result) error {
	prefix, to := ledger.Under(b.family().key(partRows))
	records, err := b.List(ctx, prefix+b.state.Forks.Stopping.Cursor, to, searchedAtOnce)
	if err != nil {
		return err
	}
	b.parts = map[place]*partRow{}
	for i, record := range records {
		row, err := decodePart(record, place{})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(row.part.Senders, Sender.hasLiveChild) {
			b.parts[place{row.part.Join, row.part.Index}], res.parts = row, append(res.parts, row.part)
		}
		if i == searchedAtOnce-1 || len(res.parts) == abortedAtOnce {
			res.cursor = ledger.After(strings.TrimPrefix(record.Key, prefix))
			break
		}
	}
	return nil
}

// enlist writes a child into its part's row, and then reports whether its parent is aborted.
func enlist(ctx context.Context, b *storage.Backend, parent *collect.Parent, starter *envelope.Envelope) (isAborted bool, err error) {
	p := parent.Part
	f, at := family{Locate(b, p.Service, p.Run.Saga, p.Run.Instance), p.Run.Run}, place{p.Join, p.Index}
	// The row is seldom there yet, so the first try does not read it.
	row := &partRow{record: ledger.Record{Key: f.partKey(partRows, at)}, part: Part{Join: at.join, Index: at.index}}
	for row.part.noteChild(parent.Dues, childStarting) {
		// No report might follow this delivery, and an abort would wait for its child for ever.
		if row.part.hasSettled(p) && !isSentAgain(starter) {
			return false, storage.Refuse(fmt.Errorf("this copy starts no run unless you retry it, since its join has heard the part's outcome: %s", cmp.Or(row.part.Error, "it was handled")))
		}
		row.part.ID, row.part.Type, row.part.Service = starter.ID, starter.Type, cmp.Or(row.part.Service, parent.Dues.Child.Service)
		if _, err = f.Write(ctx, row.encoded().Save()); !storage.IsConflict(err) {
			break
		}
		if row, err = f.loadPart(ctx, at); err != nil {
			break
		}
	}
	if err != nil {
		return false, err
	}
	word, err := f.Load(ctx, f.key(parentRow))
	if err == nil && !word.Exists() {
		err = f.Remove(ctx, row.record.Key) // the parent's rows have been deleted, and nobody would delete this one
	}
	return string(word.Payload) == childrenAborted, err
}

// isSentAgain reports a message that comes from a poison queue.
func isSentAgain(e *envelope.Envelope) bool {
	return e.Progress.Retried || e.Failure != nil || slices.ContainsFunc(strings.Fields(e.Via), names.IsPoison)
}

// addFamily adds the rows of joins to a write that changes the state.
func (b *batch) addFamily(w *write) {
	now, f := b.state.Forks, b.family()
	if now.Opened == 0 {
		return
	}
	for _, at := range slices.SortedFunc(maps.Keys(b.parts), comparePlaces) {
		row := b.parts[at]
		if !row.isChanged {
			continue
		}
		record := row.encoded()
		w.ops = append(w.ops, record.Save())
		if row.part.HasEnded && !row.stored.HasEnded && row.part.Error != "" {
			w.ops = append(w.ops, ledger.Record{Key: f.partKey(failedRows, at), Payload: record.Payload}.Overwrite())
		}
	}
	var before Forks
	if b.loaded != nil && !b.loaded.isFinal() {
		before = b.loaded.Forks
	}
	if b.state.Status == Compensating && (before.Opened == 0 || b.loaded.Status == Running) {
		w.ops = append(w.ops, ledger.Record{Key: f.key(parentRow), Payload: []byte(childrenAborted)}.Overwrite())
	} else if before.Opened == 0 {
		w.ops = append(w.ops, ledger.Record{Key: f.key(parentRow), Payload: []byte(childrenWanted)}.Overwrite())
	}
	for _, old := range before.Joins {
		if old.Parts > 0 && !slices.ContainsFunc(now.Joins, func(j Join) bool { return j.Number == old.Number }) {
			w.expiry.Under = append(w.expiry.Under, f.key(partRows, ordinal(old.Number)), f.key(failedRows, ordinal(old.Number)))
		}
	}
	if b.state.isFinal() {
		// A delayed starter must still find that its parent was aborted.
		keepFor := max(time.Until(now.LastDue), 0) + b.Retention
		w.ops = append(w.ops, b.Expire(time.Now().Add(keepFor), ledger.Expiry{Under: []string{f.key()}}))
	}
}
