package storage

import (
	"context"
	"errors"
	"io"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

var (
	// ErrNoStore reports a feature that needs a store on a back end with none.
	ErrNoStore = errors.New("sagas, topics, sessions, schedules, tokens, duplicate detection and the records of jobs need a store, and this back end has none: set SAGABUS_STORE_URL or pass backend.WithStore")
	// ErrNoBlobs reports a large body on a back end with no blob store.
	ErrNoBlobs = errors.New("a body this large needs a blob store, and this back end has none: set SAGABUS_STORE_URL or SAGABUS_BLOB_URL, or pass backend.WithStore or backend.WithBlobs")
)

// IsRefusal tells an answer that would be the same next time from an outage.
func IsRefusal(err error) bool {
	_, permanent := errors.AsType[*collect.PermanentError](err)
	return permanent || errors.Is(err, ErrNoStore) || errors.Is(err, ErrNoBlobs) || errors.Is(err, seal.ErrChanged) ||
		errors.Is(err, transport.ErrQueueNotFound) || errors.Is(err, transport.ErrTooLarge)
}

// Refuse marks an error as a refusal.
func Refuse(err error) error { return &collect.PermanentError{Err: err} }

// IsConflict reports whether a write was refused for a failed condition.
func IsConflict(err error) bool {
	_, conflict := errors.AsType[*persistence.ConflictError](err)
	return conflict
}

// NoStore stands in for a missing store, and answers each call with Err.
type NoStore struct{ Err error }

func (n NoStore) Get(context.Context, persistence.Partition, string) (persistence.Row, error) {
	return persistence.Row{}, n.Err
}

func (n NoStore) List(context.Context, persistence.Partition, string, string, int) ([]persistence.Row, error) {
	return nil, n.Err
}

func (n NoStore) Write(context.Context, persistence.Partition, []persistence.Op) ([]persistence.Version, error) {
	return nil, n.Err
}

func (NoStore) IsDistributed() bool { return false }

func (NoStore) Close() error { return nil }

// NoBlobs stands in for a missing blob store, and answers each call with Err.
type NoBlobs struct{ Err error }

func (n NoBlobs) Put(context.Context, claimcheck.Key, io.Reader) error        { return n.Err }
func (n NoBlobs) Open(context.Context, claimcheck.Key) (io.ReadCloser, error) { return nil, n.Err }
func (n NoBlobs) Delete(context.Context, claimcheck.Key) error                { return n.Err }
func (NoBlobs) Close() error                                                  { return nil }
