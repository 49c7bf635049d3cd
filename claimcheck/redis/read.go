package redis

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/redisconn"
)

var errChanged = errors.New("redis: the blob was replaced or deleted while it was read")

// reader holds one chunk at a time.
type reader struct {
	ctx          context.Context
	conn         *redisconn.Conn
	key, upload  string
	next, chunks int
	unread       string
	closed       bool
}

func (s store) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	r := &reader{ctx: ctx, conn: s.conn, key: s.key("blob", k)}
	if err := r.fetch(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *reader) fetch() error {
	fields, err := r.conn.Do(r.ctx, "HMGET", r.key, "upload", "chunks", r.next).Slice()
	if err != nil {
		return err
	}
	upload, exists := fields[0].(string)
	count, _ := fields[1].(string)
	chunk, hasChunk := fields[2].(string)
	chunks, err := strconv.Atoi(count)
	switch {
	case r.next == 0 && !exists:
		return claimcheck.ErrNotFound
	case r.next > 0 && upload != r.upload || !hasChunk || err != nil:
		return errChanged
	}
	r.upload, r.chunks, r.unread = upload, chunks, chunk
	r.next++
	return nil
}

func (r *reader) Read(p []byte) (int, error) {
	if r.closed {
		return 0, fs.ErrClosed
	}
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	for r.unread == "" {
		if r.next >= r.chunks {
			return 0, io.EOF
		}
		if err := r.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) Close() error {
	r.closed, r.unread = true, ""
	return nil
}
