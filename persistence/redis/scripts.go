package redis

import "github.com/sagabus/sagabus/internal/driver/redisconn"

// listScript takes two bounds and a limit, and answers keys and rows in turn. It
// answers nil if the hash and the index disagree, since a short list would pass
// for the truth, such as a topic with no subscribers.
var listScript = redisconn.NewScript(`
if redis.call('HLEN', KEYS[1]) ~= redis.call('ZCARD', KEYS[2]) then return false end
local found = {}
for i, key in ipairs(redis.call('ZRANGEBYLEX', KEYS[2], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
  found[2 * i - 1], found[2 * i] = key, redis.call('HGET', KEYS[1], key) or ''
end
return found`)

// writeScript takes a token, then a verb, a key, a version and a value per
// operation. It answers the new version, or the index of a failed condition.
//
// A version is the write's random token and the server's time. A counter would
// repeat after a failover or a restore; the token also lets a repeated request
// see that it was stored.
var writeScript = redisconn.NewScript(`
local rows, index, token = KEYS[1], KEYS[2], ARGV[1]

local keys = {}
for n = 1, (#ARGV - 1) / 4 do keys[n] = ARGV[4 * n - 1] end
local versions = redis.call('HMGET', rows, unpack(keys))
for n, row in ipairs(versions) do
  versions[n] = row and string.match(row, '^%Z*')
  if row and string.sub(row, 1, #token) == token then return versions[n] end
end

local clock = redis.call('TIME')
local version, stored, added, deleted = token .. '-' .. clock[1] .. '.' .. clock[2], {}, {}, {}
for n, key in ipairs(keys) do
  local verb, wanted, found = ARGV[4 * n - 2], ARGV[4 * n], versions[n]
  local holds = true
  if verb == 'insert' then
    holds = not found
  elseif verb == 'delete' and wanted == '' then
    holds = found
  elseif verb ~= 'put' then
    holds = found == wanted
  end
  if not holds then return n - 1 end

  if verb == 'delete' then
    deleted[#deleted + 1] = key
  else
    stored[#stored + 1], stored[#stored + 2] = key, version .. '\0' .. ARGV[4 * n + 1]
    if not found then added[#added + 1], added[#added + 2] = '0', key end
  end
end

-- Lua does not roll back. These change nothing, but fail now if the server is
-- full or a command after HSET is forbidden.
if added[1] or stored[1] and deleted[1] then redis.call('ZADD', index, 'XX', '0', '') end
if deleted[1] then
  redis.call('HDEL', rows, '')
  redis.call('ZREM', index, '')
end

if stored[1] then redis.call('HSET', rows, unpack(stored)) end
if added[1] then redis.call('ZADD', index, unpack(added)) end
if deleted[1] then
  redis.call('HDEL', rows, unpack(deleted))
  redis.call('ZREM', index, unpack(deleted))
end
return version`)
