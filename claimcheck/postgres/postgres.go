// Package postgres keeps blobs in PostgreSQL, in chunks. It registers the URL
// schemes "postgres" and "postgresql". Package backend/postgres imports it
// together with the queues and the store.
package postgres

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/pgdb"
)

const (
	// chunkBytes bounds the memory of an upload or a download. Neither holds a
	// connection or a transaction between chunks.
	chunkBytes = 512 << 10
	// cleanUpTime bounds the removal of a failed upload; a later sweep does the rest.
	cleanUpTime = time.Second
)

func init() {
	for _, scheme := range pgdb.Schemes {
		claimcheck.Register(scheme, Open)
	}
}

// Open connects to the database at a URL, and creates or migrates the schema
// unless the settings forbid creating. It refuses the schema of a newer Sagabus.
// The result is also a [claimcheck.Lister].
func Open(ctx context.Context, url string, s claimcheck.Settings) (claimcheck.Store, error) {
	db, err := pgdb.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	return store{db}, nil
}

type store struct{ db *pgdb.DB }

func pathOf(k claimcheck.Key) []byte { return []byte(k.Container + "/" + k.Name) }

func (s store) Put(ctx context.Context, k claimcheck.Key, r io.Reader) (err error) {
	const addChunk = `SELECT {schema}.add_chunk($1, $2, coalesce($3, ''), $4)`
	id, number := rand.Int64(), int32(0)
	defer func() {
		if err != nil && number > 0 {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
			defer cancel()
			_ = s.changeAndSweep(ctx, `UPDATE {schema}.blobs SET discard_at = '-infinity' WHERE id = $1 AND path IS NULL RETURNING true`, id)
		}
	}()
	for chunk := new(bytes.Buffer); ; number++ {
		chunk.Reset()
		n, err := chunk.ReadFrom(io.LimitReader(r, chunkBytes))
		if err != nil {
			return fmt.Errorf("read the content of the blob %q: %w", k.Name, err)
		}
		if n < chunkBytes {
			return s.changeAndSweep(ctx, addChunk, id, number, chunk.Bytes(), pathOf(k))
		}
		if err := s.db.Query(ctx, addChunk, []any{id, number, chunk.Bytes(), []byte(nil)}, nil); err != nil {
			return err
		}
	}
}

func (s store) Delete(ctx context.Context, k claimcheck.Key) error {
	return s.changeAndSweep(ctx, `SELECT {schema}.name_blob(NULL, $1)`, pathOf(k))
}

// changeAndSweep runs a statement that tells whether it left chunks to remove, and
// removes them a few at a time.
func (s store) changeAndSweep(ctx context.Context, sql string, args ...any) error {
	var more bool
	err := s.db.Query(ctx, sql, args, pgdb.Into(&more))
	for err == nil && more {
		if s.db.Query(ctx, `SELECT {schema}.sweep_blobs(), {schema}.set_durable(false)`, nil, pgdb.Into(&more, nil)) != nil {
			break // the change stands, and the next sweep goes on from here
		}
	}
	return err
}

func (s store) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	r := &reader{ctx: ctx, db: s.db, name: k.Name}
	// One statement, so that a blob of one chunk cannot be replaced under its reader.
	err := s.db.Query(ctx, `SELECT b.id, b.chunks, (SELECT data FROM {schema}.chunks WHERE blob = b.id AND number = 0)
		FROM {schema}.require_primary() LEFT JOIN {schema}.blobs b ON b.path = $1`, []any{pathOf(k)}, func(row pgx.Rows) error {
		if row.RawValues()[0] == nil {
			return nil
		}
		return row.Scan(&r.id, &r.chunks, &r.unread)
	})
	if err != nil {
		return nil, err
	}
	if r.chunks == 0 {
		return nil, claimcheck.ErrNotFound
	}
	return io.NopCloser(r), nil
}

type reader struct {
	ctx            context.Context
	db             *pgdb.DB
	name           string
	id             int64
	number, chunks int32
	unread         []byte
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	for len(r.unread) == 0 {
		if r.number+1 == r.chunks {
			return 0, io.EOF
		}
		var next []byte
		err := r.db.Query(r.ctx, `SELECT data FROM {schema}.chunks WHERE blob = $1 AND number = $2`, []any{r.id, r.number + 1}, pgdb.Into(&next))
		if err != nil {
			return 0, err
		}
		if next == nil {
			return 0, fmt.Errorf("the blob %q was replaced or deleted while it was read", r.name)
		}
		r.number, r.unread = r.number+1, next
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (s store) Names(ctx context.Context, container string) (names []string, err error) {
	// "0" follows the slash.
	bounds := []any{[]byte(container + "/"), []byte(container + "0")}
	err = s.db.Query(ctx, `SELECT path FROM {schema}.blobs WHERE path >= $1 AND path < $2`, bounds, func(row pgx.Rows) error {
		names = append(names, string(row.RawValues()[0][len(container)+1:]))
		return nil
	})
	return names, err
}

// Warnings names what in the server's set-up can lose data or fill the disk.
func (s store) Warnings(ctx context.Context) ([]string, error) { return s.db.Warnings(ctx) }

func (s store) Close() error { return s.db.Close() }
