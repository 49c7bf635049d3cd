// Package persistence is the contract of a store driver: sorted rows of bytes
// in partitions, with atomic conditional writes inside one partition. Package
// persistencetest checks a driver against this contract.
//
// Partition names and row keys are 1 to [MaxKeyBytes] characters out of
// letters, digits and "-_.:;~". They are case-sensitive and sort by byte.
// All methods are safe for concurrent use and return when their context ends.
package persistence

import (
	"context"
	"errors"
	"fmt"
)

// Callers stay within these limits, and every driver supports them in full.
const (
	// MaxKeyBytes bounds a partition name and a row key.
	MaxKeyBytes = 500
	// MaxValueBytes bounds the value of one row.
	MaxValueBytes = 256 << 10
	// MaxOps bounds the operations of one write.
	MaxOps = 100
	// MaxWriteBytes bounds the values of one write together.
	MaxWriteBytes = 2 << 20
)

// ErrNotFound reports a missing row.
var ErrNotFound = errors.New("row not found")

// Store keeps rows durably. A read sees every write that returned before it.
// Tables are created by the first write, and read as empty until then.
type Store interface {
	// Get returns one row, or ErrNotFound.
	Get(ctx context.Context, p Partition, key string) (Row, error)
	// List returns the first limit rows with from <= key < to, in key order.
	// Fewer than limit means that there are no more.
	List(ctx context.Context, p Partition, from, to string, limit int) ([]Row, error)
	// Write applies all operations, each on a different row, or none. It
	// returns the new version of each row, empty for a deleted one. A failed
	// condition is a [*ConflictError]. After any other error the write may
	// have been stored, and a driver that repeats a request whose response was
	// lost may report a conflict with its own write: callers read back.
	Write(ctx context.Context, p Partition, ops []Op) ([]Version, error)
	// IsDistributed reports whether partitions can spread load over servers. If
	// not, callers use as few as they can, so that rows written together lie
	// together. It says nothing of how many machines can reach the store: one
	// database server answers false. The answer decides where rows are, and so
	// must never change.
	IsDistributed() bool
	// Close frees connections and goroutines. Rows stay.
	Close() error
}

// Partition names the rows that can be written together.
type Partition struct {
	// Table is 3 to 63 lower-case letters and digits, starting with a letter.
	Table string
	Name  string
}

// Version is an opaque, non-empty stamp. Every write of a row gives it one
// that it never had before, also after the row was deleted and inserted again.
type Version string

// Row is a stored value. The value may be empty.
type Row struct {
	Key     string
	Value   []byte
	Version Version
}

// Action says what an [Op] does, and on which condition.
type Action int

const (
	// Insert writes a row that must not exist.
	Insert Action = iota
	// Update replaces a row that must have the given version.
	Update
	// Put writes a row whether or not it exists.
	Put
	// Delete removes a row that must exist, and must have the given version
	// unless that is empty.
	Delete
)

// Op is one operation of a write.
type Op struct {
	Action  Action
	Key     string
	Value   []byte
	Version Version
	// Volatile marks a change, such as a lock, that a crash of the store's machine
	// may undo. The store may skip the flush to disk when every operation of a
	// write is volatile.
	Volatile bool
}

// ConflictError reports a write that was refused because a condition failed.
type ConflictError struct {
	// Index is the position of one operation whose condition failed.
	Index int
}

// Error names the operation.
func (e *ConflictError) Error() string {
	return fmt.Sprintf("the condition of write operation %d failed", e.Index)
}
