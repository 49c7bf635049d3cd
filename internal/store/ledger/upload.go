package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// A blob is uploaded before the message or row that names it, so a crash or an
// outage in between would leave it for ever. Therefore a note is written before
// each upload, and deleted by whoever learns that the blob is in use: the sender
// after its send, or the receiver when the message arrives. Housekeeping looks
// into the notes that stay; see reclaim. A blob with no note is never touched.

// Holder says where the message or row that names a blob is going.
type Holder struct {
	// Service gets the message or owns the row. Its housekeeping keeps the note.
	Service string `json:"-"`
	// Due is when a delayed message will show in its queue.
	Due time.Time `json:"-"`
	// Rows is set if one of these rows will name the blob.
	Rows RowRange `json:"rows,omitzero"`
}

// RowRange is the rows with From <= key < To in one shard.
type RowRange struct {
	Shard int    `json:"shard"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// InRows returns the holder for a blob that a row with from <= key < to will name.
func (s Shard) InRows(from, to string) Holder {
	return Holder{Service: s.Owner, Rows: RowRange{Shard: s.Number, From: from, To: to}}
}

// InRow returns the holder for a blob that one row will name.
func (s Shard) InRow(key string) Holder { return s.InRows(key, After(key)) }

// note is the payload of an upload's note.
type note struct {
	Holder
	Blob string `json:"blob"`
	// Expiry is the key of the expiry that brings housekeeping to this note.
	Expiry string `json:"expiry"`
	// ReusableFor is the fingerprint of a message whose send may or may not have
	// happened. While it is empty, the blob belongs to its uploader alone.
	ReusableFor string `json:"reusableFor,omitempty"`
}

// shortestDoubt keeps a short retention period from taking the blob of a sender
// that is only slow.
const shortestDoubt = 24 * time.Hour

// doubtPeriod is how long a blob stays when nobody has said that it is in use.
func doubtPeriod(b *storage.Backend) time.Duration { return max(b.Retention, shortestDoubt) }

// sharedPrefix is how much of its UUID a blob takes from its fingerprint, so that
// a retry finds the notes of earlier tries side by side. The rest is random,
// because a name that is written twice could bring a consumed body back.
const sharedPrefix = len("00000000-0000-0000")

func locateNote(b *storage.Backend, service, blob string) (Shard, string) {
	id := path.Base(blob)
	return For(b.WithNoteStore(), service, id[:min(len(id), sharedPrefix)]), Key(uploadNote, Escape(id))
}

// Upload is a blob whose message or row has not been stored yet. Nil stands for none.
type Upload struct {
	shard       Shard
	record      Record
	note        note
	fingerprint string
	deadline    time.Time
}

// BlobName returns the name of a new blob in a folder. The fingerprint is a UUID
// that is the same for each try of a send.
func BlobName(b *storage.Backend, folder, fingerprint string) string {
	return folder + fingerprint[:sharedPrefix] + envelope.Derive(b.NewID())[sharedPrefix:]
}

// NewUpload writes the note for a blob from BlobName, and then calls put.
func NewUpload(ctx context.Context, b *storage.Backend, h Holder, blob, fingerprint string, put func() error) (*Upload, error) {
	shard, key := locateNote(b, h.Service, blob)
	u := &Upload{shard: shard, record: Record{Key: key}, note: note{Holder: h, Blob: blob}, fingerprint: fingerprint}
	if err := u.postpone(ctx, h.Due); err != nil && !storage.IsConflict(err) {
		if h.Rows != (RowRange{}) || ctx.Err() != nil {
			return nil, err
		}
		// A queue takes messages also while the store is down.
		b.Logger.Warn("an upload could not be noted, so its blob would stay if its send failed", "blob", blob, "error", err)
	}
	err := put()
	switch {
	case err == nil:
		return u, nil
	case isSureFailure(err):
		u.Discard(ctx)
	default:
		// The server may still be at it, so the note stays for housekeeping to delete once more.
		ctx, cancel := storage.CleanupContext(ctx)
		defer cancel()
		_ = shard.DeleteBlob(ctx, blob)
	}
	return nil, err
}

func isSureFailure(err error) bool {
	return storage.IsRefusal(err) || errors.Is(err, transport.ErrFull)
}

// ReuseUpload returns the upload of an earlier try with this fingerprint, if its
// message has not been seen since and isWhole approves its blob. Otherwise, and
// after any error, it returns nil.
func ReuseUpload(ctx context.Context, b *storage.Backend, h Holder, fingerprint string, isWhole func(blob string) bool) *Upload {
	const mostTries = 16
	shard, prefix := locateNote(b, h.Service, fingerprint[:sharedPrefix])
	records, _ := shard.List(ctx, prefix, prefix+"~", mostTries)
	for _, record := range records {
		u := &Upload{shard: shard, record: record, fingerprint: fingerprint}
		if record.Decode(&u.note) == nil && u.note.ReusableFor == fingerprint && u.note.Rows == h.Rows &&
			isWhole(u.note.Blob) && u.postpone(ctx, h.Due) == nil {
			return u
		}
	}
	return nil
}

// postpone saves the note with a new expiry, a doubt period after the given time
// or after now. It fails if the note has changed.
func (u *Upload) postpone(ctx context.Context, after time.Time) error {
	u.deadline = time.Now().Add(doubtPeriod(u.shard.Backend))
	if time.Now().Before(after) {
		u.deadline = after.Add(doubtPeriod(u.shard.Backend))
	}
	expiry := u.shard.Expire(u.deadline, Expiry{Upload: u.note.Blob})
	ops := []persistence.Op{expiry}
	if u.note.Expiry != "" {
		ops = append(ops, Record{Key: u.note.Expiry}.Delete())
	}
	u.note.Expiry = expiry.Key
	return u.save(ctx, ops...)
}

func (u *Upload) save(ctx context.Context, more ...persistence.Op) error {
	u.record.Payload, _ = json.Marshal(u.note) // strings cannot fail
	versions, err := u.shard.Write(ctx, append([]persistence.Op{u.record.Save()}, more...)...)
	if err == nil {
		u.record.Version = versions[0]
	}
	return err
}

// Blob returns the blob's name.
func (u *Upload) Blob() string { return u.note.Blob }

// Settle takes the outcome of the send or write that names the blob, and returns
// it. Success deletes the note and a sure failure the blob. After any other error
// the message may be in its queue, so the blob stays and a retry can reuse it.
func (u *Upload) Settle(ctx context.Context, outcome error) error {
	if u == nil {
		return outcome
	}
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	switch {
	case outcome == nil && time.Now().After(u.deadline):
		return errors.New("the send took so long that housekeeping may have deleted its body: send it again")
	case outcome == nil:
		u.forget(ctx)
	case isSureFailure(outcome):
		u.Discard(ctx)
	case u.record.Exists() && u.note.ReusableFor == "":
		u.note.ReusableFor = u.fingerprint
		_ = u.save(ctx) // a conflict means that the message has arrived
	}
	return outcome
}

// Discard deletes the blob, which the caller has surely not named anywhere. A
// reused blob stays, since the earlier try may have.
func (u *Upload) Discard(ctx context.Context) {
	if u == nil || u.note.ReusableFor != "" {
		return
	}
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	// The blob goes first: on a full disk, that makes room for the write.
	if u.shard.DeleteBlob(ctx, u.note.Blob) == nil {
		u.forget(ctx)
	}
}

// forget ignores a failure, which leaves the note to the receiver or to housekeeping.
func (u *Upload) forget(ctx context.Context) { _ = u.shard.deleteNote(ctx, u.record.Key, u.note) }

func (s Shard) deleteNote(ctx context.Context, key string, n note) error {
	return s.deleteRows(ctx, []persistence.Op{Record{Key: key}.Delete(), Record{Key: n.Expiry}.Delete()})
}

// loadNote returns an upload whose record does not exist if the blob has no note.
func loadNote(ctx context.Context, b *storage.Backend, service, blob string) (u *Upload, err error) {
	shard, key := locateNote(b, service, blob)
	u = &Upload{shard: shard}
	if u.record, err = shard.Load(ctx, key); err == nil && u.record.Exists() {
		err = u.record.Decode(&u.note)
	}
	return u, err
}

// MarkInUse deletes the note of a blob, if the service has one.
func MarkInUse(ctx context.Context, b *storage.Backend, service, blob string) error {
	u, err := loadNote(ctx, b, service, blob)
	if err != nil || !u.record.Exists() {
		return err
	}
	return u.shard.deleteNote(ctx, u.record.Key, u.note)
}

// Keep deletes the notes of blobs from Fill once their rows are stored. If that
// fails, housekeeping finds the rows and does it.
func (s Shard) Keep(ctx context.Context, blobs ...string) {
	for _, blob := range blobs {
		if blob != "" {
			_ = MarkInUse(ctx, s.Backend, s.Owner, blob)
		}
	}
}

// Discard deletes blobs from Fill that no row names, with their notes. A failure
// only wastes space until housekeeping comes, so it is logged and not returned.
func (s Shard) Discard(ctx context.Context, blobs ...string) {
	for _, blob := range blobs {
		if blob == "" {
			continue
		}
		ctx, cancel := storage.CleanupContext(ctx)
		if err := s.DeleteBlob(ctx, blob); err != nil {
			s.Logger.Warn("an unused blob could not be deleted", "blob", blob, "error", err)
		} else {
			s.Keep(ctx, blob)
		}
		cancel()
	}
}
