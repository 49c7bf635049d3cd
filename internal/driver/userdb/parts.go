package userdb

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
)

// Split returns what of a record fits its row. If there is more, it stores that in the
// table of parts, under a UUID that the row must name.
func (db *DB) Split(ctx context.Context, c Conn, owner string, record []byte) (first []byte, err error) {
	if len(record) <= db.LongestValue {
		return record, nil
	}
	if !db.HasParts {
		return nil, &TooLargeError{Size: len(record), Limit: db.LongestValue}
	}
	number := 0
	for part := range slices.Chunk(record[db.LongestValue:], db.LongestValue) {
		number++
		if _, err := c.Exec(ctx, "INSERT INTO {parts} (owner, number, data) VALUES (?, ?, ?)", owner, number, part); err != nil {
			return nil, err
		}
	}
	return record[:db.LongestValue], nil
}

// TooLargeError reports a record that the database cannot hold. No statement was run.
type TooLargeError struct{ Size, Limit int }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the messages take %d bytes, and this database holds %d in a row: send less", e.Size, e.Limit)
}

// Join returns the whole record of a row, and whether the row exists. It is one query,
// so that it sees the row and its parts at the same moment.
func (db *DB) Join(ctx context.Context, c Conn, table string, id any, owner string) (record []byte, exists bool, err error) {
	query, args := "SELECT 0, record FROM "+table+" WHERE id = ?", []any{id}
	if db.HasParts && owner != "" {
		query, args = query+" UNION ALL SELECT number, data FROM {parts} WHERE owner = ?", append(args, owner)
	}
	parts := map[int][]byte{}
	err = c.Query(ctx, query, args, func(r Row) error {
		var number int
		var data []byte
		err := r.Scan(&number, &data)
		parts[number] = data
		return err
	})
	if record, exists = parts[0]; len(parts) > 1 {
		var ordered [][]byte
		for _, number := range slices.Sorted(maps.Keys(parts)) {
			ordered = append(ordered, parts[number])
		}
		record = bytes.Join(ordered, nil)
	}
	return record, exists, err
}

// DropParts deletes the parts of some owners.
func (db *DB) DropParts(ctx context.Context, c Conn, owners ...string) error {
	if !db.HasParts || len(owners) == 0 {
		return nil
	}
	oneOf, args := OneOf(db.Dialect, owners)
	_, err := c.Exec(ctx, db.Delete("{parts}")+" WHERE owner"+oneOf, args...)
	return err
}

// Replace gives a row another record, and reports whether the row exists. The connection
// must be a transaction.
func (db *DB) Replace(ctx context.Context, c Conn, table string, id any, owner string, record []byte) (exists bool, err error) {
	// The row comes first, since its lock keeps others from its parts.
	changed, err := c.Exec(ctx, "UPDATE "+table+" SET record = ? WHERE id = ?", record[:min(len(record), db.LongestValue)], id)
	if err != nil || changed == 0 {
		return false, err
	}
	if err = db.DropParts(ctx, c, owner); err == nil {
		_, err = db.Split(ctx, c, owner, record)
	}
	return true, err
}
