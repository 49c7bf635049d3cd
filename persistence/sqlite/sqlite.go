// Package sqlite keeps rows in an embedded SQLite file, which several
// processes on one machine may share. It registers the URL scheme "sqlite".
package sqlite

import (
	"context"
	"strconv"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/persistence"
)

func init() { persistence.Register(sqlitedb.Scheme, Open) }

// Open opens the store in the file that "sqlite:PATH" names, and creates the
// file and its folders if they are missing. It refuses a file that belongs to
// another program or a newer Sagabus. Tables need no creating, so no setting
// applies.
func Open(ctx context.Context, url string, _ persistence.Settings) (persistence.Store, error) {
	db, err := sqlitedb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	return &store{db}, nil
}

type store struct{ db *sqlitedb.DB }

// pathOf is the stored key of a row. None of its parts may hold a slash.
func pathOf(p persistence.Partition, key string) string {
	return p.Table + "/" + p.Name + "/" + key
}

func versionOf(stamp int64) persistence.Version {
	return persistence.Version(strconv.FormatInt(stamp, 36))
}

// stampOf returns a stamp that no row has for a version from elsewhere.
func stampOf(v persistence.Version) int64 {
	stamp, err := strconv.ParseInt(string(v), 36, 64)
	if err != nil {
		return -1
	}
	return stamp
}

func (s *store) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	var (
		found bool
		stamp int64
		value []byte
	)
	err := s.db.Read(ctx, func(c *sqlitedb.Conn) (err error) {
		found, err = c.One(`SELECT version, value FROM records WHERE path = ?`, []any{pathOf(p, key)}, &stamp, &value)
		return err
	})
	if err != nil {
		return persistence.Row{}, err
	}
	if !found {
		return persistence.Row{}, persistence.ErrNotFound
	}
	return persistence.Row{Key: key, Value: value, Version: versionOf(stamp)}, nil
}

func (s *store) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	var (
		rows  []persistence.Row
		path  string
		stamp int64
		value []byte
	)
	prefix := pathOf(p, "")
	err := s.db.Read(ctx, func(c *sqlitedb.Conn) error {
		// The unary plus keeps SQLite from preparing the statement anew for each limit.
		return c.Each(`SELECT path, version, value FROM records WHERE path >= ? AND path < ? ORDER BY path LIMIT +?`,
			[]any{prefix + from, prefix + to, max(limit, 0)}, []any{&path, &stamp, &value}, func() {
				rows = append(rows, persistence.Row{Key: path[len(prefix):], Value: value, Version: versionOf(stamp)})
			})
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (s *store) IsDistributed() bool { return false }

func (s *store) IsIn(db *sqlitedb.DB) bool { return s.db.IsSameFile(db) }

func (s *store) Close() error { return s.db.Close() }

// File is for erasing what deleted data has left in the file.
func (s *store) File() drivers.File { return s.db }
