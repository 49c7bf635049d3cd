package redis

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/redisconn"
	"github.com/sagabus/sagabus/transport"
)

// scanScript takes a score, how many messages with that score to skip, and a size in
// bytes at which to stop. It answers an id, a receipt, a body and a score per message.
var scanScript = redisconn.NewScript(prelude, needsQueue, `
local answer, room = {}, tonumber(ARGV[3])
local entries = redis.call('ZRANGEBYSCORE', due, ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', ARGV[2], 128)
for i = 1, #entries, 2 do
  local id, n = entries[i], #answer
  local body = redis.call('HGET', bodies, id) or ''
  answer[n + 1], answer[n + 2], answer[n + 3], answer[n + 4] = id, redis.call('HGET', receipts, id) or '0:', body, entries[i + 1]
  room = room - #body
  if room <= 0 then break end
end
return answer`)

func (q *queues) Scan(ctx context.Context, queue string, visit func(transport.Delivery) error) error {
	score, skip := "-inf", 0
	return drivers.EachOfPages(visit, func() (page []transport.Delivery, err error) {
		answer, err := q.conn.Run(ctx, scanScript, q.keys(queue), score, skip, maxReadBytes).Slice()
		for fields := range slices.Chunk(answer, 4) {
			if next := fields[3].(string); next != score {
				score, skip = next, 0
			}
			skip++
			page = append(page, readMessage(fields).delivery())
		}
		return page, orNotFound(err, queue)
	})
}
