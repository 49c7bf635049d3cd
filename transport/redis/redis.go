// Package redis keeps queues in Redis. Import it for its side effect to give
// package backend the redis:// and rediss:// URLs, which docs/backends/redis.md
// describes.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/driver/redisconn"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxBodyBytes = 256 << 10
	// One receive or peek ends at either of these, to keep its script short.
	maxReadMessages = 1000
	maxReadBytes    = 8 << 20
)

func init() {
	transport.Register("redis", Open)
	transport.Register("rediss", Open)
}

type queues struct {
	conn        *redisconn.Conn
	noCreate    bool
	logger      *slog.Logger
	sends       redisconn.Batcher[*outgoing]
	settlements redisconn.Batcher[*settlement]
}

// Open connects to a server, a Sentinel group or a cluster, and fails if it
// cannot sign in. The transport carries bodies of up to 256 KiB with any delay,
// and is also a [transport.Lister] and a [transport.Peeker].
func Open(ctx context.Context, url string, s transport.Settings) (transport.Transport, error) {
	conn, err := redisconn.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	q := &queues{conn: conn, noCreate: s.NoCreate, logger: cmp.Or(s.Logger, slog.Default())}
	q.sends.Flush, q.settlements.Flush = q.flushSends, q.flushSettlements
	return q, nil
}

func (q *queues) Limits() transport.Limits { return transport.Limits{MaxBytes: maxBodyBytes} }

func (q *queues) Warnings(ctx context.Context) ([]string, error) { return q.conn.Warnings(ctx) }

func (q *queues) Close() error { return q.conn.Close() }

// marker is the key that says a queue exists, and the name of its channel.
func (q *queues) marker(queue string) string { return q.conn.Prefix + "queue:{" + queue + "}" }

// keys are in the order of the scripts' prelude.
func (q *queues) keys(queue string) []string {
	marker := q.marker(queue)
	return []string{marker, marker + ":due", marker + ":bodies", marker + ":receipts"}
}

// index is a set with the name of every queue. In a cluster it cannot change in
// one step with a queue, so it may hold more names, but never fewer.
func (q *queues) index() string { return q.conn.Prefix + "queues" }

func notFound(queue string) error { return fmt.Errorf("%w: %s", transport.ErrQueueNotFound, queue) }

// orNotFound reads a script's nil answer.
func orNotFound(err error, queue string) error {
	if errors.Is(err, goredis.Nil) {
		return notFound(queue)
	}
	return err
}

func (q *queues) exists(ctx context.Context, queue string) (bool, error) {
	return q.conn.Do(ctx, "EXISTS", q.marker(queue)).Bool()
}

func (q *queues) create(ctx context.Context, queue string) error {
	if err := q.addToIndex(ctx, queue); err != nil {
		return err
	}
	if err := q.conn.Do(ctx, "SET", q.marker(queue), "").Err(); err != nil {
		return err
	}
	return q.addToIndex(ctx, queue) // again, in case a Delete came between
}

func (q *queues) addToIndex(ctx context.Context, queue string) error {
	return q.conn.Do(ctx, "SADD", q.index(), queue).Err()
}

func (q *queues) Delete(ctx context.Context, queue string) error {
	keys := q.keys(queue)
	if err := q.conn.Do(ctx, "UNLINK", keys[0], keys[1], keys[2], keys[3]).Err(); err != nil {
		return err
	}
	if err := q.conn.Do(ctx, "SREM", q.index(), queue).Err(); err != nil {
		return err
	}
	if recreated, err := q.exists(ctx, queue); err != nil || !recreated {
		return err
	}
	return q.addToIndex(ctx, queue)
}

func (q *queues) Queues(ctx context.Context, prefix string) ([]string, error) {
	names, err := q.conn.Do(ctx, "SMEMBERS", q.index()).StringSlice()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	var checks errgroup.Group
	checks.SetLimit(64)
	for i, name := range names {
		checks.Go(func() error {
			exists, err := q.exists(ctx, name)
			if !exists {
				names[i] = ""
			}
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return nil, err
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), nil
}

func (q *queues) Count(ctx context.Context, queue string) (transport.Counts, error) {
	counts, err := q.conn.Run(ctx, countScript, q.keys(queue)).Int64Slice()
	if err != nil {
		return transport.Counts{}, orNotFound(err, queue)
	}
	return transport.Counts{Total: int(counts[0]), Hidden: int(counts[1])}, nil
}

func (q *queues) Peek(ctx context.Context, queue string, limit int) ([]transport.Delivery, error) {
	answer, err := q.conn.Run(ctx, peekScript, q.keys(queue), min(max(limit, 0), maxReadMessages), maxReadBytes).Slice()
	if err != nil {
		return nil, orNotFound(err, queue)
	}
	var deliveries []transport.Delivery
	for fields := range slices.Chunk(answer, 3) {
		deliveries = append(deliveries, readMessage(fields).delivery())
	}
	return deliveries, nil
}
