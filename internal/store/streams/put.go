package streams

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Put stores a user's blob, sealed unless its container is shared with other programs.
func Put(ctx context.Context, b *storage.Backend, key claimcheck.Key, content io.Reader) error {
	container := b.WithoutPrefix(key.Container)
	isShared := b.Unencrypted.Has(container)
	if !b.Keys.IsSealing() && !isShared {
		if err := checkNotSealed(ctx, b, key); err != nil {
			return err
		}
	}
	if !b.Keys.IsSealing() { // the check may have ended a standby
		return b.Blobs.Put(ctx, key, content)
	}
	if !isShared {
		ledger.NoteKeyUse(ctx, b, ledger.InBlobs, container)
		content = b.SealBlob(key, content)
	}
	return PutInTurn(ctx, b, key, content, func() error { return nil })
}

// checkNotSealed keeps clear content from replacing a sealed blob. It passes over any
// other error, since an account may be allowed to write blobs and not to read them.
func checkNotSealed(ctx context.Context, b *storage.Backend, key claimcheck.Key) error {
	old, err := b.OpenBlob(ctx, key)
	if errors.Is(err, seal.ErrNoKey) {
		return fmt.Errorf("replacing %s/%s: %w", key.Container, key.Name, err)
	} else if err == nil {
		_ = old.Close() // nothing was written
	}
	return nil
}

// PutInTurn stores bytes as they are. It holds the blob's lock between its last byte
// and the blob's appearance. The put goes ahead if check, under that lock, returns nil.
func PutInTurn(ctx context.Context, b *storage.Backend, key claimcheck.Key, stored io.Reader, check func() error) error {
	turn := &turn{ctx: ctx, backend: b, key: key, check: check}
	defer turn.end()
	return b.Blobs.Put(ctx, key, io.MultiReader(stored, turn))
}

// turn is an empty reader that takes the lock when it is read.
type turn struct {
	ctx     context.Context
	backend *storage.Backend
	key     claimcheck.Key
	check   func() error
	hold    *ledger.Hold
}

func (t *turn) Read([]byte) (_ int, err error) {
	if t.backend.HasStore() && t.hold == nil {
		if t.hold, err = ledger.LockBlob(t.ctx, t.backend, t.key); err != nil {
			return 0, err
		}
	}
	if err := t.check(); err != nil {
		return 0, err
	}
	return 0, io.EOF
}

func (t *turn) end() {
	if t.hold != nil {
		t.hold.Release(t.ctx)
	}
}
