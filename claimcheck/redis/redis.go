// Package redis keeps large bodies in Redis. Import it for its side effect to
// give package backend the redis:// and rediss:// URLs, which
// docs/backends/redis.md describes.
package redis

import (
	"context"
	"strings"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/redisconn"
)

func init() {
	claimcheck.Register("redis", Open)
	claimcheck.Register("rediss", Open)
}

// store keeps a blob as one hash, with the fields "upload" (a random id),
// "chunks" (their number) and "0", "1" and so on.
type store struct{ conn *redisconn.Conn }

// Open connects to a server, a Sentinel group or a cluster, and fails if it
// cannot sign in. The store is also a [claimcheck.Lister]. Redis has no
// containers to create, so NoCreate changes nothing.
func Open(ctx context.Context, url string, s claimcheck.Settings) (claimcheck.Store, error) {
	conn, err := redisconn.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	return store{conn}, nil
}

func (s store) Warnings(ctx context.Context) ([]string, error) { return s.conn.Warnings(ctx) }

func (s store) Close() error { return s.conn.Close() }

// key ends with the name, so that no name can spell another blob's key. A brace
// in the name only shortens the hash tag, alike for a blob and its upload.
func (s store) key(kind string, k claimcheck.Key) string {
	return s.conn.Prefix + kind + ":{" + k.Container + "/" + k.Name + "}"
}

func (s store) Delete(ctx context.Context, k claimcheck.Key) error {
	return s.conn.Do(ctx, "UNLINK", s.key("blob", k)).Err()
}

func (s store) Names(ctx context.Context, container string) ([]string, error) {
	pattern := s.key("blob", claimcheck.Key{Container: container, Name: "*"})
	keys, err := s.conn.Scan(ctx, pattern)
	if err != nil {
		return nil, err
	}
	names := make([]string, 0, len(keys))
	for key := range keys {
		names = append(names, key[strings.Index(pattern, "*"):len(key)-len("}")])
	}
	return names, nil
}
