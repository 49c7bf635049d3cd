// Package ledger is the layout of the store. Each service has sixteen
// partitions, or one in a store that is not distributed. A subject, such as a
// saga instance or a session, hashes to one and keeps all its rows there, so they
// can change in one atomic write together with the note of when to delete them.
package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/fnv"
	"net/url"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// maxShards is part of the stored format. Sixteen partitions take more than an
// Azure storage account does.
const maxShards = 16

func shardCount(b *storage.Backend) uint32 {
	if b.Store.IsDistributed() {
		return maxShards
	}
	return 1
}

// The first part of every row key. They are listed here so that none is used
// twice; docs/formats.md describes the rows.
const (
	Alias        = "a"
	uploadNote   = "b"
	Cancellation = "c"
	Schedule     = "cron"
	Duplicate    = "d"
	Failure      = "e"
	Deferred     = "f"
	Group        = "g"
	Housekeeping = "h"
	Crash        = "k"
	Listing      = "l"
	Part         = "m"
	LimitState   = "lim:a"
	LimitLine    = "lim:l"
	LimitWaiting = "lim:w"
	Reader       = "n"
	SessionLog   = "o"
	SessionSeen  = "p"
	SessionTail  = "q"
	Route        = "r"
	Instance     = "s"
	Subscription = "t"
	Temporary    = "u"
	Service      = "v"
	Unsent       = "w"
	History      = "y"
	Job          = "j"
	Paused       = "z"
	expiryRow    = "x"
)

// Owners of users' data that are no service.
const (
	ServicesOwner = "~services"
	HistoryOwner  = "~history"
	FailuresOwner = "~failures"
)

// SharedOwners lists them for a first reseal, which no record of a key's use can lead there.
var SharedOwners = []string{ServicesOwner, HistoryOwner, FailuresOwner}

// BusID is the key of the row that tells this bus from others in a user's database.
const BusID = "i"

// Shard is one partition of an owner.
type Shard struct {
	*storage.Backend
	// Owner is a service, or a name starting with "~" for shared rows.
	Owner      string
	Number     int
	partition  persistence.Partition
	isTolerant bool
}

// For returns the shard that holds a subject's rows.
func For(b *storage.Backend, owner, subject string) Shard {
	hash := fnv.New32a()
	hash.Write([]byte(subject))
	return shard(b, owner, int(hash.Sum32()%shardCount(b)))
}

// All returns every shard of an owner.
func All(b *storage.Backend, owner string) []Shard {
	shards := make([]Shard, shardCount(b))
	for i := range shards {
		shards[i] = shard(b, owner, i)
	}
	return shards
}

func shard(b *storage.Backend, owner string, number int) Shard {
	const digits = "0123456789abcdef"
	return Shard{Backend: b, Owner: owner, Number: number, partition: b.Partition(owner + ":" + digits[number:number+1])}
}

// Key joins parts, none of which holds a colon, into a row key.
func Key(parts ...string) string { return strings.Join(parts, ":") }

// Parts splits a row key.
func Parts(key string) []string { return strings.Split(key, ":") }

// Under returns the range of the keys that start with these parts.
func Under(parts ...string) (from, to string) {
	prefix := Key(parts...)
	return prefix + ":", prefix + ";"
}

// After returns the first possible key past the given one.
func After(key string) string { return key + "-" }

// Stamp writes a time as a key part that sorts by time.
func Stamp(t time.Time) string { return fmt.Sprintf("%018d", max(t.UnixMicro(), 0)) }

// Escape turns any text into a key part of at most 100 bytes. Short plain text
// stays readable and keeps its order; no two texts share a result.
func Escape(text string) string {
	const longest = 100
	var out strings.Builder
	for i := 0; i < len(text) && out.Len() <= longest; i++ {
		if c := text[i]; isPlain(rune(c)) {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "~%02x", c)
		}
	}
	if out.Len() > longest {
		return fmt.Sprintf("~~%x", sha256.Sum256([]byte(text)))
	}
	return out.String()
}

// Unescape returns the text that Escape was given, unless that was hashed.
func Unescape(id string) (text string, isKnown bool) {
	text, err := url.PathUnescape(strings.ReplaceAll(id, "~", "%"))
	return text, err == nil
}

func isPlain(c rune) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '-' || c == '_' || c == '.'
}

// IsKey reports whether text from outside could be a row key.
func IsKey(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool { return !isPlain(c) && c != ':' && c != '~' })
}

// IsPart reports whether text from outside could be one part of a row key.
func IsPart(text string) bool {
	const longest = 110
	return len(text) <= longest && IsKey(text) && !strings.Contains(text, ":")
}

// Load reads a row. A missing one gives a record that does not exist.
func (s Shard) Load(ctx context.Context, key string) (Record, error) {
	var row persistence.Row
	err := s.Retry(ctx, func() (err error) {
		row, err = s.Store.Get(ctx, s.partition, key)
		return err
	})
	if errors.Is(err, persistence.ErrNotFound) {
		return Record{Key: key}, nil
	}
	if err != nil {
		return Record{}, err
	}
	return s.open(row)
}

// List reads up to limit rows with from <= key < to.
func (s Shard) List(ctx context.Context, from, to string, limit int) ([]Record, error) {
	rows, err := s.list(ctx, from, to, limit)
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(rows))
	for i, row := range rows {
		if records[i], err = s.open(row); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (s Shard) list(ctx context.Context, from, to string, limit int) (rows []persistence.Row, err error) {
	err = s.Retry(ctx, func() (err error) {
		rows, err = s.Store.List(ctx, s.partition, from, to, limit)
		return err
	})
	return rows, err
}

// Write applies operations atomically. A conflict may be with this very write,
// if its first response was lost.
func (s Shard) Write(ctx context.Context, ops ...persistence.Op) ([]persistence.Version, error) {
	var versions []persistence.Version
	ops = s.sealed(ctx, ops)
	err := s.Retry(ctx, func() (err error) {
		versions, err = s.Store.Write(ctx, s.partition, ops)
		return err
	})
	return versions, err
}

// Claim inserts a record, with more operations beside it, unless its row
// exists. It returns the record that stands, and whether that is this one.
func (s Shard) Claim(ctx context.Context, r Record, more ...persistence.Op) (Record, bool, error) {
	r.Token = s.NewID()
	versions, err := s.Write(ctx, append([]persistence.Op{r.Save()}, more...)...)
	if err == nil {
		r.Version = versions[0]
		return r, true, nil
	}
	if !storage.IsConflict(err) {
		return Record{}, false, err
	}
	standing, loadErr := s.Load(ctx, r.Key)
	if loadErr != nil {
		return Record{}, false, loadErr
	}
	if !standing.Exists() {
		return Record{}, false, err
	}
	return standing, standing.Token == r.Token, nil
}

// Remove deletes a row, if it exists.
func (s Shard) Remove(ctx context.Context, key string) error {
	if _, err := s.Write(ctx, Record{Key: key}.Delete()); !storage.IsConflict(err) {
		return err
	}
	return nil
}
