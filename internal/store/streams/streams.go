// Package streams opens the blobs that a handler has declared, as readers and writers.
package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/interop/bindings"
	"github.com/sagabus/sagabus/internal/store/storage"
)

var errEnded = errors.New("the handler has returned, so its blobs are closed: use them before returning")

// Streams are the open blobs of one handler for one message.
type Streams struct {
	ctx     context.Context
	backend *storage.Backend
	outage  atomic.Pointer[error]

	// mu guards the rest, since a handler that was given up on may still be running.
	mu      sync.Mutex
	inputs  []*input
	outputs []*output
}

// New returns streams with nothing open. The context bounds their I/O.
func New(ctx context.Context, b *storage.Backend) *Streams {
	return &Streams{ctx: ctx, backend: b}
}

// Open fills a struct of streams for a pointer to a message. It discards those
// of an earlier call, since middleware may run a handler again.
func (s *Streams) Open(set bindings.Set, message, streams reflect.Value) error {
	s.Discard()
	s.outage.Store(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, b := range set {
		key, err := keyOf(s.backend.Prefix, b, message)
		if err != nil {
			return storage.Refuse(err)
		}
		if b.IsOutput {
			out := &output{streams: s, key: key}
			s.outputs = append(s.outputs, out)
			streams.Field(i).Set(reflect.ValueOf(out))
			continue
		}
		in := &input{streams: s}
		err = s.backend.Retry(s.ctx, func() (err error) {
			in.blob, err = s.backend.OpenBlob(s.ctx, key)
			return err
		})
		switch {
		case err == nil:
			s.inputs = append(s.inputs, in)
			streams.Field(i).Set(reflect.ValueOf(in))
		case !errors.Is(err, claimcheck.ErrNotFound):
			return s.fail(err)
		case !b.IsOptional:
			return fmt.Errorf(`the input blob %s/%s is missing: upload it before the message, or tag its field optional:"true"`, key.Container, key.Name)
		}
	}
	return nil
}

func (s *Streams) fail(err error) error {
	s.outage.CompareAndSwap(nil, &err)
	return err
}

// Outage returns the first error of the blob store.
func (s *Streams) Outage() error {
	if err := s.outage.Load(); err != nil {
		return *err
	}
	return nil
}

// Commit makes each output appear that was written to.
func (s *Streams) Commit() error {
	for _, out := range s.outputs {
		if err := out.end(io.EOF); err != nil {
			return err
		}
	}
	return nil
}

// Discard closes the inputs, and drops the outputs that were not committed.
func (s *Streams) Discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.inputs {
		in.close()
	}
	for _, out := range s.outputs {
		_ = out.end(errEnded) // that very error
	}
	s.inputs, s.outputs = nil, nil
}

type input struct {
	streams *Streams
	mu      sync.Mutex
	blob    io.ReadCloser
}

func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.blob == nil {
		return 0, errEnded
	}
	n, err := in.blob.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		err = in.streams.fail(err)
	}
	return n, err
}

func (in *input) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	_ = in.blob.Close() // nothing was written
	in.blob = nil
}

// output feeds an upload, which shows nothing until its source has ended cleanly.
type output struct {
	streams *Streams
	key     claimcheck.Key

	mu       sync.Mutex
	pipe     *io.PipeWriter
	hasEnded bool
	upload   sync.WaitGroup
	err      error
}

func (out *output) Write(p []byte) (int, error) {
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.hasEnded {
		return 0, errEnded
	}
	if out.pipe == nil {
		var source *io.PipeReader
		source, out.pipe = io.Pipe()
		out.upload.Go(func() {
			out.err = Put(out.streams.ctx, out.streams.backend, out.key, source)
			source.CloseWithError(out.err)
		})
	}
	n, err := out.pipe.Write(p)
	if err != nil {
		err = out.streams.fail(err)
	}
	return n, err
}

func (out *output) end(cause error) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.hasEnded = true; out.pipe != nil {
		out.pipe.CloseWithError(cause)
		out.upload.Wait()
	}
	return out.err
}
