package ledger

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/store/storage"
)

// ForgetAround deletes now what housekeeping would later delete for a row and the rows
// under its key: the blobs that a crash has left, and the rows in other shards, whose keys
// may be users' data. The rows must name no blob but the one to keep, and nobody may be
// writing them. It reads every expiry of the shard.
func (s Shard) ForgetAround(ctx context.Context, key, keptBlob string) error {
	isOurs := func(other string) bool { return other == key || strings.HasPrefix(other, key+":") }
	from, to := Under(expiryRow)
	for row, err := range Scan(ctx, []Shard{s}, from, to, 10*PageSize) {
		var e Expiry
		if err == nil && row.Decode(&e) == nil && slices.ContainsFunc(e.Rows, isOurs) {
			err = s.expireEarly(ctx, row.Record, e, keptBlob)
		}
		if err != nil {
			return err
		}
	}
	from, to = Under(uploadNote)
	for row, err := range Scan(ctx, All(s.Backend, s.Owner), from, to, PageSize) {
		var n note
		if err == nil && row.Decode(&n) == nil && isOurs(n.Rows.From) && n.Blob != keptBlob {
			err = s.DeleteBlob(ctx, n.Blob)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Shard) expireEarly(ctx context.Context, row Record, e Expiry, keptBlob string) error {
	for _, blob := range e.Blobs {
		if blob == keptBlob {
			continue
		}
		if err := s.DeleteBlob(ctx, blob); err != nil {
			return err
		}
	}
	if len(e.Elsewhere) == 0 {
		return nil
	}
	for _, ref := range e.Elsewhere {
		if err := For(s.Backend, s.Owner, ref.Subject).Remove(ctx, ref.Key); err != nil {
			return err
		}
	}
	e.Elsewhere = nil
	row.Payload, _ = json.Marshal(e) // strings cannot fail
	if _, err := s.Write(ctx, row.Save()); !storage.IsConflict(err) {
		return err
	}
	return nil // housekeeping has been there
}
