package memory

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/google/btree"

	"github.com/sagabus/sagabus/persistence"
)

// Store keeps rows. It refuses a write that is past the contract's limits, so
// that a test finds what a real server would refuse.
type Store struct {
	mu      sync.Mutex
	rows    *btree.BTreeG[Entry]
	version int
}

// Entry is a row and the partition that holds it.
type Entry struct {
	Partition persistence.Partition
	persistence.Row
}

func entryAt(p persistence.Partition, key string) Entry {
	return Entry{p, persistence.Row{Key: key}}
}

func (e Entry) copyOfRow() persistence.Row {
	e.Value = bytes.Clone(e.Value)
	return e.Row
}

// NewStore returns a store with no rows.
func NewStore() *Store {
	return &Store{rows: btree.NewG(treeDegree, func(a, b Entry) bool {
		return cmp.Or(
			strings.Compare(a.Partition.Table, b.Partition.Table),
			strings.Compare(a.Partition.Name, b.Partition.Name),
			strings.Compare(a.Key, b.Key),
		) < 0
	})}
}

// All returns every row, sorted by table, partition and key.
func (s *Store) All() []Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []Entry
	s.rows.Ascend(func(e Entry) bool {
		all = append(all, Entry{e.Partition, e.copyOfRow()})
		return true
	})
	return all
}

// Get implements [persistence.Store].
func (s *Store) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	if err := ctx.Err(); err != nil {
		return persistence.Row{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e, found := s.rows.Get(entryAt(p, key))
	if !found {
		return persistence.Row{}, persistence.ErrNotFound
	}
	return e.copyOfRow(), nil
}

// List implements [persistence.Store].
func (s *Store) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var rows []persistence.Row
	s.rows.AscendRange(entryAt(p, from), entryAt(p, to), func(e Entry) bool {
		if len(rows) >= limit {
			return false
		}
		rows = append(rows, e.copyOfRow())
		return true
	})
	return rows, nil
}

// Write implements [persistence.Store].
func (s *Store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	if err := cmp.Or(ctx.Err(), checkWrite(p, ops)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, op := range ops {
		if current, _ := s.rows.Get(entryAt(p, op.Key)); !allows(op, current.Version) {
			return nil, &persistence.ConflictError{Index: i}
		}
	}
	versions := make([]persistence.Version, len(ops))
	for i, op := range ops {
		if op.Action == persistence.Delete {
			s.rows.Delete(entryAt(p, op.Key))
			continue
		}
		s.version++
		versions[i] = persistence.Version(strconv.Itoa(s.version))
		s.rows.ReplaceOrInsert(Entry{p, persistence.Row{Key: op.Key, Value: bytes.Clone(op.Value), Version: versions[i]}})
	}
	return versions, nil
}

// allows checks a condition against a row's version, empty for a missing row.
func allows(op persistence.Op, current persistence.Version) bool {
	switch op.Action {
	case persistence.Insert:
		return current == ""
	case persistence.Update:
		return current != "" && op.Version == current
	case persistence.Delete:
		return current != "" && (op.Version == "" || op.Version == current)
	default:
		return true
	}
}

func checkWrite(p persistence.Partition, ops []persistence.Op) error {
	total := 0
	seen := map[string]bool{}
	for _, op := range ops {
		switch {
		case !isKey(p.Name) || !isKey(op.Key):
			return fmt.Errorf("the partition name %q or the key %q breaks the store's rules", p.Name, op.Key)
		case seen[op.Key]:
			return fmt.Errorf("one write has two operations on the row %q", op.Key)
		case len(op.Value) > persistence.MaxValueBytes:
			return fmt.Errorf("the value of the row %q is too large: %d bytes", op.Key, len(op.Value))
		}
		seen[op.Key] = true
		total += len(op.Value)
	}
	if len(ops) > persistence.MaxOps || total > persistence.MaxWriteBytes {
		return fmt.Errorf("the write is too large: %d operations and %d bytes", len(ops), total)
	}
	return nil
}

func isKey(s string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:;~"
	return s != "" && len(s) <= persistence.MaxKeyBytes && strings.TrimLeft(s, allowed) == ""
}

// IsDistributed implements [persistence.Store].
func (s *Store) IsDistributed() bool { return true }

// Close does nothing.
func (s *Store) Close() error { return nil }
