package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sagabus/sagabus/internal/driver/redisconn"
	"github.com/sagabus/sagabus/transport"
)

// delayedPage bounds the bodies in memory, and in one answer of the server.
const delayedPage = 32

// surveyScript answers the due, scheduled and leased counts, and the age of the oldest
// due message. Leases end soon, so to stay short it looks for them only among the
// hidden messages that are next to show.
var surveyScript = redisconn.NewScript(prelude, needsQueue, `
local total, ready, leased = redis.call('ZCARD', due), redis.call('ZCOUNT', due, '-inf', after(0)), 0
local soonest = redis.call('ZRANGE', due, ready, ready + 4999)
if #soonest > 0 then
  for _, receipt in ipairs(redis.call('HMGET', receipts, unpack(soonest))) do
    if receipt and token(receipt) ~= '' then leased = leased + 1 end
  end
end
return {ready, total - ready - leased, leased, ready > 0 and now - earliest() or 0}`)

// hiddenScript takes a score, or nothing for now, and how many messages with that score
// to skip. It answers the next ids, each followed by its score.
var hiddenScript = redisconn.NewScript(prelude, `
local from = ARGV[1] == '' and '(' .. after(0) or ARGV[1]
return redis.call('ZRANGEBYSCORE', due, from, '+inf', 'WITHSCORES', 'LIMIT', ARGV[2], 1000)`)

// delayedScript takes ids, and answers an id, a receipt and a body for each that nobody holds.
var delayedScript = redisconn.NewScript(prelude, `
local answer = {}
for _, id in ipairs(ARGV) do
  local receipt, n = redis.call('HGET', receipts, id) or '0:', #answer
  local body = token(receipt) == '' and redis.call('HGET', bodies, id)
  if body then answer[n + 1], answer[n + 2], answer[n + 3] = id, receipt, body end
end
return answer`)

// takeEarlyScript takes an id, its receipt, a token and a lease. It answers the new
// receipt, or nil if the message has been received since.
var takeEarlyScript = redisconn.NewScript(prelude, `
local id, fresh = ARGV[1], (deliveries(ARGV[2]) + 1) .. ':' .. ARGV[3]
local receipt = redis.call('HGET', receipts, id) or '0:'
if receipt ~= ARGV[2] and receipt ~= fresh or not redis.call('HGET', bodies, id) then return false end
allowWhenFull()
redis.call('HSET', receipts, id, fresh)
redis.call('ZADD', due, after(ARGV[4]), id)
return fresh`)

func (q *queues) Survey(ctx context.Context, queue string) (transport.Backlog, error) {
	n, err := q.conn.Run(ctx, surveyScript, q.keys(queue)).Int64Slice()
	if err != nil {
		return transport.Backlog{}, orNotFound(err, queue)
	}
	return transport.Backlog{Due: int(n[0]), Scheduled: int(n[1]), Leased: int(n[2]), OldestDue: time.Duration(n[3]) * time.Microsecond}, nil
}

func (q *queues) Delayed(ctx context.Context, queue string) iter.Seq2[transport.Delayed, error] {
	return func(yield func(transport.Delayed, error) bool) {
		ids, err := q.hiddenIDs(ctx, queue)
		for ; err == nil && len(ids) > 0; ids = ids[min(len(ids), delayedPage):] {
			var answer []any
			answer, err = q.conn.Run(ctx, delayedScript, q.keys(queue), ids[:min(len(ids), delayedPage)]...).Slice()
			for fields := range slices.Chunk(answer, 3) {
				m := readMessage(fields)
				take := func(ctx context.Context, length time.Duration) (transport.Lease, error) {
					return q.takeEarly(ctx, queue, m, length)
				}
				if !yield(transport.Delayed{Body: []byte(m.body), Take: take}, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(transport.Delayed{}, err)
		}
	}
}

// hiddenIDs reads all ids before any message is taken, which would move the others.
func (q *queues) hiddenIDs(ctx context.Context, queue string) (ids []any, err error) {
	for score, skip := "", 0; ; {
		page, err := q.conn.Run(ctx, hiddenScript, q.keys(queue), score, skip).StringSlice()
		if err != nil || len(page) == 0 {
			return ids, err
		}
		for entry := range slices.Chunk(page, 2) {
			if ids = append(ids, entry[0]); entry[1] != score {
				score, skip = entry[1], 0
			}
			skip++
		}
	}
}

func (q *queues) takeEarly(ctx context.Context, queue string, m message, length time.Duration) (transport.Lease, error) {
	receipt, err := q.conn.Run(ctx, takeEarlyScript, q.keys(queue), m.id, m.receipt, rand.Text(), micros(length)).Text()
	if errors.Is(err, goredis.Nil) {
		err = transport.ErrLeaseLost
	}
	return &lease{&receiver{queues: q, queue: queue, lease: length}, m.id, receipt}, err
}
