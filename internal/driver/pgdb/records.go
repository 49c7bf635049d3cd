package pgdb

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/persistence"
)

// pathOf is the stored key of a row. None of its parts may hold a slash.
func pathOf(p persistence.Partition, key string) string { return p.Table + "/" + p.Name + "/" + key }

func versionOf(stamp int64) persistence.Version {
	return persistence.Version(strconv.FormatInt(stamp, 36))
}

// stampOf returns a stamp that no row has for a version from elsewhere.
func stampOf(v persistence.Version) int64 {
	if v != "" {
		if stamp, err := strconv.ParseInt(string(v), 36, 64); err == nil {
			return stamp
		}
	}
	return -1
}

type read struct {
	path string
	row  persistence.Row
}

// Get reads a row together with those of concurrent callers.
func (db *database) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	r := &read{path: pathOf(p, key), row: persistence.Row{Key: key}}
	if err := db.reads.do(ctx, r, 0, nil); err != nil {
		return persistence.Row{}, err
	}
	if r.row.Version == "" {
		return persistence.Row{}, persistence.ErrNotFound
	}
	return r.row, nil
}

func (db *database) get(reads []*read) error {
	paths := make([][]byte, len(reads))
	for i, r := range reads {
		paths[i] = []byte(r.path)
	}
	var n, stamp int64
	var value []byte
	return db.Query(db.life, `SELECT * FROM {schema}.get_records($1)`, []any{paths}, func(row pgx.Rows) error {
		if err := row.Scan(&n, &stamp, &value); err != nil {
			return err
		}
		reads[n-1].row.Value, reads[n-1].row.Version = value, versionOf(stamp)
		return nil
	})
}

// List reads the first rows with from <= key < to.
func (db *database) List(ctx context.Context, p persistence.Partition, from, to string, limit int) (rows []persistence.Row, err error) {
	prefix := pathOf(p, "")
	var stamp int64
	var path, value []byte
	args := []any{[]byte(prefix + from), []byte(prefix + to), int64(max(limit, 0))}
	err = db.Query(ctx, `SELECT * FROM {schema}.list_records($1, $2, $3)`, args, func(row pgx.Rows) error {
		if err := row.Scan(&path, &stamp, &value); err != nil {
			return err
		}
		rows = append(rows, persistence.Row{Key: string(path[len(prefix):]), Value: value, Version: versionOf(stamp)})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}
