package redis

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/redisconn"
)

const (
	// chunkBytes leaves room for Redis's header within a 256 KiB allocation.
	chunkBytes = 256<<10 - 64
	// uploadLife is how long an upload that a crash cut off stays.
	uploadLife   = time.Hour
	cleanupLimit = 2 * time.Second
)

// stageScript takes an index, a chunk and a life in seconds.
var stageScript = redisconn.NewScript(`
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return redis.call('EXPIRE', KEYS[1], ARGV[3])`)

// commitScript takes the last index and chunk, and the upload's id. It answers
// 0 if chunks are missing. The blob changes only in the last command.
var commitScript = redisconn.NewScript(`
local upload, blob, last, id = KEYS[1], KEYS[2], tonumber(ARGV[1]), ARGV[3]
if redis.call('HGET', blob, 'upload') == id then
  redis.call('UNLINK', upload)
  return 1
end
if redis.call('HLEN', upload) ~= last then return 0 end
redis.call('HSET', upload, ARGV[1], ARGV[2], 'upload', id, 'chunks', last + 1)
redis.call('PERSIST', upload)
redis.call('RENAME', upload, blob)
return 1`)

var errUploadLost = errors.New("redis: part of the upload expired, was evicted or was lost in a restart; store the blob again")

func (s store) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	id := rand.Text()
	upload := s.key("upload:"+id, k)
	err := s.upload(ctx, upload, s.key("blob", k), id, r)
	if err != nil {
		// Nobody waits for this, since the server may be what failed. The
		// upload expires in any case.
		cleanup, cancel := context.WithTimeout(context.Background(), cleanupLimit)
		go func() {
			defer cancel()
			s.conn.Do(cleanup, "UNLINK", upload)
		}()
	}
	return err
}

func (s store) upload(ctx context.Context, upload, blob, id string, r io.Reader) error {
	var chunk bytes.Buffer
	for index := 0; ; index++ {
		// Unlike io.ReadFull, this tells the end from a source that was cut off.
		chunk.Reset()
		if _, err := chunk.ReadFrom(io.LimitReader(r, chunkBytes)); err != nil {
			return fmt.Errorf("read the blob's content: %w", err)
		}
		if chunk.Len() < chunkBytes {
			whole, err := s.conn.Run(ctx, commitScript, []string{upload, blob}, index, chunk.Bytes(), id).Bool()
			if err == nil && !whole {
				return errUploadLost
			}
			return err
		}
		if err := s.conn.Run(ctx, stageScript, []string{upload}, index, chunk.Bytes(), int(uploadLife.Seconds())).Err(); err != nil {
			return err
		}
	}
}
