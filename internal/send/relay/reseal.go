package relay

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Reseal stores every row and mark of the bus under the first key, and returns how
// many it rewrote. It is safe beside running services.
func (t *Table) Reseal(ctx context.Context) (int, error) {
	began := time.Now()
	rows, err := resealAll(ctx, t, "{outbox}", "coalesce(parts, '')", int64(0), func(int64) string { return t.Bus })
	if err != nil {
		return rows, err
	}
	marks, err := resealAll(ctx, t, "{inbox}", "id", uuid.Nil.String(), func(id string) string { return id })
	if err != nil || !t.Backend.Keys.IsSealing() || !t.Backend.HasStore() {
		return rows + marks, err
	}
	name, err := t.databaseName(ctx)
	if err == nil {
		err = ledger.NoteResealed(ctx, t.Backend, name, began)
	}
	return rows + marks, err
}

func resealAll[ID int64 | string](ctx context.Context, t *Table, table, ownerColumn string, after ID, placeOf func(ID) string) (count int, err error) {
	for seen := batchRows; seen == batchRows; {
		stale := map[ID]string{}
		seen = 0
		err := t.DB.Query(ctx, "SELECT id, "+ownerColumn+", substr(record, 1, ?) FROM "+table+" WHERE id > ? AND bus = ? AND record IS NOT NULL ORDER BY id LIMIT ?",
			[]any{seal.MaxHeaderSize, after, t.Bus, batchRows}, func(r userdb.Row) error {
				var owner string
				var start []byte
				err := r.Scan(&after, &owner, &start)
				if key, _ := seal.KeyOf(start); key != t.Backend.Keys.Current() { // opening meets the same error
					stale[after] = owner
				}
				seen++
				return err
			})
		if err != nil {
			return count, err
		}
		for id, owner := range stale {
			if err := t.reseal(ctx, table, id, owner, placeOf(id)); err != nil {
				return count, fmt.Errorf("resealing the row %v of the table sagabus_%s: %w", id, strings.Trim(table, "{}"), err)
			}
			count++
		}
	}
	return count, nil
}

func (t *Table) reseal(ctx context.Context, table string, id any, owner, place string) error {
	stored, exists, err := t.DB.Join(ctx, t.DB.Direct(), table, id, owner)
	if err != nil || !exists {
		return err
	}
	record, err := t.Backend.Keys.Open(stored, sealedAs, place)
	if err != nil {
		return err
	}
	stored = t.Backend.Keys.Seal(record, sealedAs, place)
	return t.DB.Atomically(ctx, func(c userdb.Conn) error {
		if owner == "" && len(stored) > t.DB.LongestValue {
			owner = t.Backend.NewID() // sealing has made the record too long for its row
			if _, err := c.Exec(ctx, "UPDATE {outbox} SET parts = ? WHERE id = ?", owner, id); err != nil {
				return err
			}
		}
		_, err := t.DB.Replace(ctx, c, table, id, owner, stored)
		return err
	})
}
