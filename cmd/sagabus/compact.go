package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// compaction is what became of one file.
type compaction struct {
	File        string `json:"file"`
	BytesBefore int64  `json:"bytesBefore"`
	BytesAfter  int64  `json:"bytesAfter"`
}

func (a *app) compact() *cobra.Command {
	return &cobra.Command{
		Use: "compact", Short: "Give the free space in an embedded file back to the system", Args: cobra.NoArgs,
		Long: `Give the free space in an embedded file back to the system.

A file of the first release needs this once, and shrinks by itself from then on.
Services may keep running, but their writes wait until the data has been copied.
It needs free disk space of twice the data, and an interruption changes nothing.`,
		RunE: a.connected(func(ctx context.Context, _ []string) error {
			var done []compaction
			for _, url := range a.urls {
				path, isFile := embeddedFile(url)
				if !isFile || slices.ContainsFunc(done, func(c compaction) bool { return c.File == path }) {
					continue
				}
				c, err := compactFile(ctx, path)
				if err != nil {
					return err
				}
				done = append(done, c)
			}
			if done == nil {
				return inspect.Invalid("this back end has no embedded file: name one with --url sqlite:PATH")
			}
			return a.print(done, func(p page) {
				for _, c := range done {
					p.row(c.File, fmt.Sprintf("from %.1f MB to %.1f MB", float64(c.BytesBefore)/1e6, float64(c.BytesAfter)/1e6))
				}
			})
		}),
	}
}

func compactFile(ctx context.Context, path string) (compaction, error) {
	db, err := sqlitedb.Open(ctx, sqlitedb.Scheme+":"+path)
	if err != nil {
		return compaction{}, err
	}
	c := compaction{File: path, BytesBefore: db.Size()}
	err = db.Compact(ctx)
	c.BytesAfter = db.Size()
	return c, errors.Join(err, db.Close())
}
