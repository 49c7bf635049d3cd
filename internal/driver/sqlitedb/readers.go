package sqlitedb

import (
	"context"
	"errors"
	"sync"
)

const readConnections = 4

// readers lends the connection that was returned last. Every commit empties a
// reader's page cache, so the fewer are in use, the fewer pages are read again.
type readers struct {
	// free has a token for each idle connection.
	free chan struct{}
	mu   sync.Mutex
	idle []*Conn
}

func newReaders() *readers { return &readers{free: make(chan struct{}, readConnections)} }

func (r *readers) take(ctx context.Context) (*Conn, error) {
	select {
	case _, isOpen := <-r.free:
		if !isOpen {
			return nil, ErrClosed
		}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.idle) - 1
	c := r.idle[last]
	r.idle = r.idle[:last]
	return c, nil
}

func (r *readers) put(c *Conn) {
	r.mu.Lock()
	r.idle = append(r.idle, c)
	r.mu.Unlock()
	r.free <- struct{}{}
}

// close waits for the reads that are running.
func (r *readers) close() (err error) {
	for range readConnections {
		<-r.free
	}
	close(r.free)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.idle {
		err = errors.Join(err, c.close())
	}
	return err
}
