// Package redis keeps sagas and other rows in Redis. Import it for its side
// effect to give package backend the redis:// and rediss:// URLs, which
// docs/backends/redis.md describes.
package redis

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/internal/redisconn"
	"github.com/sagabus/sagabus/persistence"
)

func init() {
	persistence.Register("redis", Open)
	persistence.Register("rediss", Open)
}

// store keeps a partition as one sorted set. All scores are 0 and each member
// is KEY \0 VERSION \0 VALUE, so members sort by key and a read is one command.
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

func (s store) key(p persistence.Partition) string {
	return s.conn.Prefix + "rows:{" + p.Table + "/" + p.Name + "}"
}

func (s store) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	rows, err := s.List(ctx, p, key, key+"\x01", 1)
	if err != nil {
		return persistence.Row{}, err
	}
	if len(rows) == 0 {
		return persistence.Row{}, persistence.ErrNotFound
	}
	return rows[0], nil
}

func (s store) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	members, err := s.conn.Do(ctx, "ZRANGEBYLEX", s.key(p), "["+from, "("+to, "LIMIT", 0, max(limit, 0)).StringSlice()
	if err != nil {
		return nil, err
	}
	rows := make([]persistence.Row, len(members))
	for i, member := range members {
		fields := strings.SplitN(member, "\x00", 3)
		if len(fields) != 3 {
			return nil, fmt.Errorf("redis: the key %s holds data of another program; choose another prefix", s.key(p))
		}
		// Cloned, so that a kept key or version does not keep the value alive.
		rows[i] = persistence.Row{
			Key:     strings.Clone(fields[0]),
			Version: persistence.Version(strings.Clone(fields[1])),
			Value:   []byte(fields[2]),
		}
	}
	return rows, nil
}

var verbs = map[persistence.Action]string{
	persistence.Insert: "insert", persistence.Update: "update", persistence.Put: "put", persistence.Delete: "delete",
}

// writeScript takes a token, then a verb, a key, a version and a value per
// operation. It answers the new version, or the index of a failed condition.
//
// A version is the write's random token and the server's time. A counter would
// repeat after a failover or a restore; the token also lets a repeated request
// see that it was stored.
var writeScript = redisconn.NewScript(`
local rows, token = KEYS[1], ARGV[1]
local function exists(start) return redis.call('ZLEXCOUNT', rows, '[' .. start .. '\0', '(' .. start .. '\1') > 0 end

local stores = false
for i = 2, #ARGV, 4 do
  if ARGV[i] ~= 'delete' then
    stores = true
    local start = ARGV[i + 1] .. '\0' .. token
    local own = redis.call('ZRANGEBYLEX', rows, '[' .. start .. '-', '(' .. start .. '.')[1]
    if own then return string.match(own, '^%Z*%z(%Z*)') end
  end
end

for i = 2, #ARGV, 4 do
  local verb, key, version = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local holds = true
  if verb == 'insert' then
    holds = not exists(key)
  elseif verb == 'delete' and version == '' then
    holds = exists(key)
  elseif verb ~= 'put' then
    holds = exists(key .. '\0' .. version)
  end
  if not holds then return (i - 2) / 4 end
end

-- Lua does not roll back. This changes nothing, but fails now if the server is
-- full or the ZADD below is forbidden.
if stores then redis.call('ZADD', rows, 'XX', 0, '') end

local clock = redis.call('TIME')
local version, members = token .. '-' .. clock[1] .. '.' .. clock[2], {}
for i = 2, #ARGV, 4 do
  local verb, key = ARGV[i], ARGV[i + 1]
  if verb ~= 'insert' then redis.call('ZREMRANGEBYLEX', rows, '[' .. key .. '\0', '(' .. key .. '\1') end
  if verb ~= 'delete' then
    members[#members + 1] = '0'
    members[#members + 1] = key .. '\0' .. version .. '\0' .. ARGV[i + 3]
  end
end
if stores then redis.call('ZADD', rows, unpack(members)) end
return version`)

func (s store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	args := append(make([]any, 0, 1+4*len(ops)), rand.Text())
	for _, op := range ops {
		args = append(args, verbs[op.Action], op.Key, string(op.Version), string(op.Value))
	}
	answer, err := s.conn.Run(ctx, writeScript, []string{s.key(p)}, args...).Result()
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
