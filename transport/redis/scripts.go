package redis

import "github.com/sagabus/sagabus/internal/driver/redisconn"

// prelude starts every script. Lua does not roll back, so each script orders
// its writes such that a failure midway loses no message.
const prelude = `
local marker, due, bodies, receipts = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- tostring would round to 14 digits.
local function after(micros) return string.format('%.0f', now + micros) end

local function earliest()
  return tonumber(redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Idle receivers sleep until the earliest message, so only an earlier one
-- needs to wake them. Without the right to publish, they still poll.
local function announce(before)
  if earliest() < before then redis.pcall('PUBLISH', marker, '') end
end

-- A full server refuses a script only at its first write, and never a removal.
-- Starting with one lets receivers drain it.
local function allowWhenFull() redis.call('HDEL', receipts, '') end

-- A receipt is "COUNT:TOKEN", with no token while nobody holds the message.
local function deliveries(receipt) return receipt and tonumber(string.match(receipt, '^%d+')) or 0 end
local function token(receipt) return receipt and string.match(receipt, ':(.*)') end
`

// needsQueue makes a script answer nil if the queue is missing.
const needsQueue = `if redis.call('EXISTS', marker) == 0 then return false end`

// sendScript takes an id, a delay and a body per message. Run again, it leaves
// alone the messages that are there.
var sendScript = redisconn.NewScript(prelude, needsQueue, `
local before, entries, immediately = earliest(), {}, after(0)
for i = 1, #ARGV, 3 do
  redis.call('HSETNX', bodies, ARGV[i], ARGV[i + 2])
  entries[#entries + 1] = ARGV[i + 1] == '0' and immediately or after(ARGV[i + 1])
  entries[#entries + 1] = ARGV[i]
end
redis.call('ZADD', due, 'NX', unpack(entries))
announce(before)
return 1`)

// lastTake reads what a receiver's latest take leased, if that used this token.
const lastTake = `
local last, holder = KEYS[5], ARGV[1]
local function alreadyTaken()
  local ids, stored = {}, redis.call('GET', last)
  if not stored or string.sub(stored, 1, #holder) ~= holder then return ids end
  for _, id in ipairs(cmsgpack.unpack(string.sub(stored, #holder + 1))) do
    if token(redis.call('HGET', receipts, id)) == holder then ids[#ids + 1] = id end
  end
  return ids
end

local function release(id)
  redis.call('HSET', receipts, id, (deliveries(redis.call('HGET', receipts, id)) - 1) .. ':')
  redis.call('ZADD', due, after(0), id)
  redis.pcall('PUBLISH', marker, '')
end`

// takeScript takes a token, a limit, a lease and a size in bytes at which to
// stop. It answers the time to the next message (-1 for never) and the number
// of vanished bodies, then an id, a receipt and a body per message. Run again
// with the same token, it answers the same messages.
var takeScript = redisconn.NewScript(prelude, needsQueue, lastTake, `
local limit, lease, room = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local ids, step = alreadyTaken(), 0
if #ids == 0 then
  ids, step = redis.call('ZRANGEBYSCORE', due, '-inf', after(0), 'LIMIT', 0, limit), 1
end
if #ids == 0 then
  local soonest = earliest()
  return {soonest == math.huge and -1 or math.min(soonest - now, 3600000000), 0}
end

allowWhenFull()
while #ids > limit do release(table.remove(ids)) end
local old, ends = redis.call('HMGET', receipts, unpack(ids)), after(lease)
local answer, taken, entries, fresh = {0, 0}, {}, {}, {}
for i, id in ipairs(ids) do
  local body = redis.call('HGET', bodies, id)
  if body then
    local receipt, n = string.format('%d:', deliveries(old[i]) + step) .. holder, #taken + 1
    taken[n] = id
    entries[2 * n - 1], entries[2 * n] = ends, id
    fresh[2 * n - 1], fresh[2 * n] = id, receipt
    answer[3 * n], answer[3 * n + 1], answer[3 * n + 2] = id, receipt, body
    room = room - #body
    if room <= 0 then break end
  else
    redis.call('ZREM', due, id)
    redis.call('HDEL', receipts, id)
    answer[2] = answer[2] + 1
  end
end
if #taken > 0 then
  redis.call('SET', last, holder .. cmsgpack.pack(taken), 'PX', math.ceil(lease / 1000))
  redis.call('HSET', receipts, unpack(fresh))
  redis.call('ZADD', due, unpack(entries))
end
return answer`)

// untakeScript takes a token, and undoes the take whose answer nobody read.
var untakeScript = redisconn.NewScript(prelude, lastTake, `
allowWhenFull()
for _, id in ipairs(alreadyTaken()) do release(id) end
return 1`)

// The verbs of settleScript.
const (
	ack     = "ack"
	renew   = "renew"
	requeue = "requeue"
	replace = "replace" // requeue with a new body
)

// settleScript takes a verb, an id, a receipt, a delay and a body per message.
// It answers 1 for each whose receipt was current, and otherwise 0.
var settleScript = redisconn.NewScript(prelude, `
local ids, held, acked, before = {}, {}, {}, nil
for i = 2, #ARGV, 5 do ids[#ids + 1] = ARGV[i] end
for n, receipt in ipairs(redis.call('HMGET', receipts, unpack(ids))) do
  local i, id = 5 * n - 4, ids[n]
  local verb = ARGV[i]
  held[n] = receipt == ARGV[i + 2] and 1 or 0
  if held[n] == 1 and verb == 'ack' then
    acked[#acked + 1] = id
  elseif held[n] == 1 then
    if not before then
      allowWhenFull()
      before = earliest()
    end
    if verb == 'replace' then redis.call('HSET', bodies, id, ARGV[i + 4]) end
    if verb ~= 'renew' then redis.call('HSET', receipts, id, deliveries(receipt) .. ':') end
    redis.call('ZADD', due, after(ARGV[i + 3]), id)
  end
end
if #acked > 0 then
  redis.call('ZREM', due, unpack(acked))
  redis.call('HDEL', bodies, unpack(acked))
  redis.call('HDEL', receipts, unpack(acked))
end
if before then announce(before) end
return held`)

// countScript answers the total and the hidden count.
var countScript = redisconn.NewScript(prelude, needsQueue, `
return {redis.call('ZCARD', due), redis.call('ZCOUNT', due, '(' .. after(0), '+inf')}`)

// peekScript takes a limit and a size in bytes at which to stop. It answers an
// id, a receipt and a body per message.
var peekScript = redisconn.NewScript(prelude, needsQueue, `
local answer, room = {}, tonumber(ARGV[2])
for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', after(0), 'LIMIT', 0, ARGV[1])) do
  local body, n = redis.call('HGET', bodies, id), #answer
  if body then
    answer[n + 1], answer[n + 2], answer[n + 3] = id, redis.call('HGET', receipts, id) or '0:', body
    room = room - #body
    if room <= 0 then break end
  end
end
return answer`)
