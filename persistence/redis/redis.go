// Package redis keeps sagas and other rows in Redis. Import it for its side
// effect to give package backend the redis:// and rediss:// URLs, which
// docs/backends/redis.md describes.
package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sagabus/sagabus/internal/driver/redisconn"
	"github.com/sagabus/sagabus/persistence"
)

func init() {
	persistence.Register("redis", Open)
	persistence.Register("rediss", Open)
}

// store keeps a partition as a hash of VERSION \0 VALUE by key. Its index, a
// sorted set of the keys, costs more as it grows, so only listing, inserting
// and deleting touch it.
type store struct{ conn *redisconn.Conn }

// Open connects to a server, a Sentinel group or a cluster, and fails if it
// cannot sign in. Redis has no tables to create, so NoCreate changes nothing.
func Open(ctx context.Context, url string, s persistence.Settings) (persistence.Store, error) {
	conn, err := redisconn.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	return store{conn}, nil
}

func (s store) Warnings(ctx context.Context) ([]string, error) { return s.conn.Warnings(ctx) }

// IsDistributed is true of a lone server too, whose rows may move to a cluster.
func (s store) IsDistributed() bool { return true }

func (s store) Close() error { return s.conn.Close() }

// keys names the partition's hash and its index.
func (s store) keys(p persistence.Partition) []string {
	rows := s.conn.Prefix + "rows:{" + p.Table + "/" + p.Name + "}"
	return []string{rows, rows + ":index"}
}

func (s store) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	stored, err := s.conn.Do(ctx, "HGET", s.keys(p)[0], key).Text()
	if errors.Is(err, redis.Nil) {
		return persistence.Row{}, persistence.ErrNotFound
	}
	if err != nil {
		return persistence.Row{}, err
	}
	return s.row(p, key, stored)
}

func (s store) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	found, err := s.conn.Run(ctx, listScript, s.keys(p), "["+from, "("+to, max(limit, 0)).StringSlice()
	if errors.Is(err, redis.Nil) {
		return nil, s.damaged(p)
	}
	if err != nil {
		return nil, err
	}
	rows := make([]persistence.Row, len(found)/2)
	for i := range rows {
		if rows[i], err = s.row(p, found[2*i], found[2*i+1]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (s store) row(p persistence.Partition, key, stored string) (persistence.Row, error) {
	version, value, ok := strings.Cut(stored, "\x00")
	if !ok {
		return persistence.Row{}, s.damaged(p)
	}
	// Cloned, so that a kept version does not keep the value alive.
	return persistence.Row{Key: key, Version: persistence.Version(strings.Clone(version)), Value: []byte(value)}, nil
}

func (s store) damaged(p persistence.Partition) error {
	return fmt.Errorf("redis: the key %s or its index was evicted or changed by another program; "+
		"restore it, then set maxmemory-policy noeviction or choose another prefix", s.keys(p)[0])
}

var verbs = map[persistence.Action]string{
	persistence.Insert: "insert", persistence.Update: "update", persistence.Put: "put", persistence.Delete: "delete",
}

func (s store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	if len(ops) == 0 {
		return nil, nil
	}
	args := append(make([]any, 0, 1+4*len(ops)), rand.Text())
	for _, op := range ops {
		args = append(args, verbs[op.Action], op.Key, string(op.Version), string(op.Value))
	}
	answer, err := s.conn.Run(ctx, writeScript, s.keys(p), args...).Result()
	if err != nil {
		return nil, err
	}
	if index, failed := answer.(int64); failed {
		return nil, &persistence.ConflictError{Index: int(index)}
	}
	versions := make([]persistence.Version, len(ops))
	for i, op := range ops {
		if op.Action != persistence.Delete {
			versions[i] = persistence.Version(answer.(string))
		}
	}
	return versions, nil
}
