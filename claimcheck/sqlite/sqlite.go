// Package sqlite keeps blobs in an embedded SQLite file, which several
// processes on one machine may share. It registers the URL scheme "sqlite".
package sqlite

import (
	"context"
	"fmt"
	"io"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
)

func init() { claimcheck.Register(sqlitedb.Scheme, Open) }

// Open opens the blobs in the file that "sqlite:PATH" names, and creates the
// file and its folders if they are missing. It refuses a file that belongs to
// another program or a newer Sagabus. The result is also a [claimcheck.Lister].
// Containers need no creating, so no setting applies.
func Open(ctx context.Context, url string, _ claimcheck.Settings) (claimcheck.Store, error) {
	db, err := sqlitedb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	return &store{db}, nil
}

// store keeps each blob as a name that points to a content, which is a series
// of chunks that never change.
type store struct{ db *sqlitedb.DB }

func (s *store) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	r := &reader{ctx: ctx, db: s.db, name: k.Name}
	var found bool
	err := s.db.Read(ctx, func(c *sqlitedb.Conn) (err error) {
		// One statement, so that a blob of one chunk cannot be replaced under its reader.
		found, err = c.One(`SELECT content, blobs.chunks, data FROM blobs JOIN chunks USING (content)
			WHERE container = ? AND name = ? AND position = 0`, []any{k.Container, k.Name}, &r.content, &r.chunks, &r.unread)
		return err
	})
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, claimcheck.ErrNotFound
	}
	return io.NopCloser(r), nil
}

// reader holds no transaction between chunks, which would make the log grow.
type reader struct {
	ctx              context.Context
	db               *sqlitedb.DB
	name             string
	content          int64
	position, chunks int
	unread           []byte
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	for len(r.unread) == 0 {
		if r.position+1 == r.chunks {
			return 0, io.EOF
		}
		if err := r.db.Read(r.ctx, r.loadNext); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) loadNext(c *sqlitedb.Conn) error {
	var data []byte
	found, err := c.One(`SELECT data FROM chunks WHERE content = ? AND position = ?`, []any{r.content, r.position + 1}, &data)
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("the blob %q was replaced or deleted while it was read", r.name)
	}
	r.position, r.unread = r.position+1, data
	return nil
}

func (s *store) Delete(ctx context.Context, k claimcheck.Key) error {
	return s.writeAndSweep(ctx, func(c *sqlitedb.Conn) error { return unlink(c, k) })
}

func (s *store) Names(ctx context.Context, container string) (names []string, err error) {
	err = s.db.Read(ctx, func(c *sqlitedb.Conn) error {
		var name string
		return c.Each(`SELECT name FROM blobs WHERE container = ?`, []any{container}, []any{&name}, func() { names = append(names, name) })
	})
	return names, err
}

func (s *store) Close() error { return s.db.Close() }

// File is for erasing what deleted data has left in the file.
func (s *store) File() drivers.File { return s.db }
