package sqlite

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
)

const (
	// chunkBytes bounds an upload's memory, and how long it holds the writer.
	chunkBytes = 256 << 10
	// tinyBytes may be written on a disk that is nearly full, since a tiny blob
	// that replaces a large one makes room.
	tinyBytes = 1 << 10
	// abandonedAfter is the silence after which an upload counts as dead.
	abandonedAfter = time.Hour
	// cleanUpTime bounds the removal of a failed upload; a later sweep does the rest.
	cleanUpTime = time.Second
)

type upload struct {
	db       *sqlitedb.DB
	key      claimcheck.Key
	content  int64
	position int
	chunk    bytes.Buffer
}

func (s *store) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	u := &upload{db: s.db, key: k, content: rand.Int64()}
	err := s.transfer(ctx, u, r)
	if err != nil && u.position > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
		defer cancel()
		_ = s.writeAndSweep(ctx, func(c *sqlitedb.Conn) error { return condemn(c, u.content) })
	}
	return err
}

func (s *store) transfer(ctx context.Context, u *upload, r io.Reader) error {
	for ; ; u.position++ {
		u.chunk.Reset()
		n, err := u.chunk.ReadFrom(io.LimitReader(r, chunkBytes))
		if err != nil {
			return fmt.Errorf("read the content of the blob %q: %w", u.key.Name, err)
		}
		if n < chunkBytes {
			return s.writeAndSweep(ctx, u.finish)
		}
		if err := s.db.Write(ctx, sqlitedb.Durable, u.addChunk); err != nil {
			return err
		}
	}
}

func (u *upload) addChunk(c *sqlitedb.Conn) error {
	discardAt := time.Now().Add(abandonedAfter).UnixMicro()
	statement := `UPDATE loose_contents SET discard_at = ? WHERE content = ? AND discard_at > 0`
	if u.position == 0 {
		statement = `INSERT INTO loose_contents (discard_at, content) VALUES (?, ?)`
	}
	alive, err := c.Exec(statement, discardAt, u.content)
	if err != nil {
		return err
	}
	if alive == 0 {
		return fmt.Errorf("the upload of the blob %q stalled for over %v and was discarded; put it again", u.key.Name, abandonedAfter)
	}
	_, err = c.Exec(`INSERT OR FAIL INTO chunks (content, position, data) VALUES (?, ?, ?)`,
		u.content, u.position, sqlitedb.Bytes(u.chunk.Bytes()))
	if err != nil || u.chunk.Len() <= tinyBytes {
		return err
	}
	return u.db.CheckRoom(c)
}

// finish adds the last chunk and gives the content its name.
func (u *upload) finish(c *sqlitedb.Conn) error {
	if err := u.addChunk(c); err != nil {
		return err
	}
	if err := unlink(c, u.key); err != nil {
		return err
	}
	if _, err := c.Exec(`DELETE FROM loose_contents WHERE content = ?`, u.content); err != nil {
		return err
	}
	_, err := c.Exec(`INSERT INTO blobs (container, name, content, chunks) VALUES (?, ?, ?, ?)`,
		u.key.Container, u.key.Name, u.content, u.position+1)
	return err
}
