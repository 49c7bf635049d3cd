package ledger

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
)

// PageSize is how many rows a long listing usually asks a shard for at once.
const PageSize = 100

// Listed is a row and the shard that holds it.
type Listed struct {
	Record
	Shard *Shard
}

// Scan is the one listing: it yields the rows with from <= key < to out of the
// shards, in key order. It reads each row once, a page at a time, and goes no
// further than its caller does. An error is the last thing that it yields.
func Scan(ctx context.Context, shards []Shard, from, to string, pageSize int) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		readers := make([]reader, len(shards))
		for i := range shards {
			readers[i] = reader{shard: &shards[i], from: from, isDone: from >= to}
		}
		err := readMore(ctx, readers, to, pageSize)
		for err == nil {
			var next *reader
			for i := range readers {
				if r := &readers[i]; len(r.rows) > 0 && (next == nil || r.rows[0].Key < next.rows[0].Key) {
					next = r
				}
			}
			if next == nil || !yield(Listed{next.rows[0], next.shard}, nil) {
				return
			}
			if next.rows = next.rows[1:]; len(next.rows) == 0 && !next.isDone {
				err = readMore(ctx, readers, to, pageSize)
			}
		}
		yield(Listed{}, err)
	}
}

// reader holds the rows of one shard that a scan has read and not yet yielded.
type reader struct {
	shard  *Shard
	from   string
	rows   []Record
	isDone bool
}

// readMore reads the next page of every shard that is running low. They drain at
// about the same rate, so their requests go out side by side.
func readMore(ctx context.Context, readers []reader, to string, pageSize int) error {
	var reads errgroup.Group
	for i := range readers {
		r := &readers[i]
		if r.isDone || len(r.rows) > pageSize/2 {
			continue
		}
		read := func() error {
			page, err := r.shard.List(ctx, r.from, to, pageSize)
			if r.rows, r.isDone = append(r.rows, page...), len(page) < pageSize; !r.isDone {
				r.from = After(page[pageSize-1].Key)
			}
			return err
		}
		if len(readers) == 1 {
			return read()
		}
		reads.Go(read)
	}
	return reads.Wait()
}

// First returns the first limit rows of a scan.
func First(ctx context.Context, shards []Shard, from, to string, limit int) (rows []Listed, err error) {
	for row, err := range Scan(ctx, shards, from, to, min(limit, 10*PageSize)) {
		if err != nil {
			return nil, err
		}
		if rows = append(rows, row); len(rows) == limit {
			break
		}
	}
	return rows, nil
}

// DecodeAll returns the JSON payloads of the rows whose keys start with these parts.
func DecodeAll[T any](ctx context.Context, shards []Shard, under ...string) (all []T, err error) {
	from, to := Under(under...)
	for row, err := range Scan(ctx, shards, from, to, PageSize) {
		var value T
		if err == nil {
			err = row.Decode(&value)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, nil
}

// Pages is a scan of one shard for a caller that works on many rows at once.
func (s Shard) Pages(ctx context.Context, from, to string, f func([]Record) error) error {
	var page []Record
	for row, err := range Scan(ctx, []Shard{s}, from, to, PageSize) {
		if page = append(page, row.Record); err == nil && len(page) == PageSize {
			page, err = nil, f(page)
		}
		if err != nil {
			return err
		}
	}
	if len(page) == 0 {
		return nil
	}
	return f(page)
}
