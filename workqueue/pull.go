package workqueue

import (
	"context"
	"errors"
	"iter"
	"reflect"
	"strings"
	"sync"

	"github.com/sagabus/sagabus/internal/message/codec"
)

// PullQueue is a queue that a for loop reads. A T of string is text, one of
// []byte is bytes, and any other is JSON. It is safe for concurrent use, and each
// message goes to one of the loops that read its name, in any process.
type PullQueue[T any] struct {
	base

	// closed ends with Close, which then waits for the goroutines.
	closed     context.Context
	markClosed context.CancelFunc
	starting   sync.Mutex
	goroutines sync.WaitGroup
}

// NewPullQueue returns the queue of a name, which follows the rules of [New]. It
// needs no store, and a blob store only for large bodies.
func NewPullQueue[T any](name string, opts ...Option) *PullQueue[T] {
	q := &PullQueue[T]{base: base{settings: configure(pullQueue, opts), name: strings.TrimSpace(name)}}
	q.typeMistake = sync.OnceValue(func() error { return codec.Check(reflect.TypeFor[T]()) })
	q.closed, q.markClosed = context.WithCancel(context.Background())
	return q
}

var errClosed = errors.New("the pull queue is closed: make another with workqueue.NewPullQueue")

// Close ends the queue's loops, gives back every message that is not settled,
// and closes the back end if the queue opened it.
func (q *PullQueue[T]) Close() error {
	q.markClosed()
	q.starting.Lock()
	defer q.starting.Unlock()
	q.goroutines.Wait()
	return q.close()
}

// Publish adds a message, which is durable after nil. It waits out an outage for
// 20 seconds, which can add the message twice. After an error it may or may not
// have been added.
func (q *PullQueue[T]) Publish(ctx context.Context, body T) error {
	if q.closed.Err() != nil {
		return errClosed
	}
	b, name, err := q.open(ctx)
	if err != nil {
		return err
	}
	if q.format == enveloped {
		return publishEnvelope(ctx, b, name, body)
	}
	return q.publishBare(ctx, b, body)
}

// Messages yields messages until the context ends, the idle timeout passes or
// the queue is closed. Leaving the loop gives back those that were prefetched. A
// message that is no T goes to the dead-letter queue and is not yielded. With a
// store, so does one that the process keeps dying with.
//
// Outages are waited out. An error is the last thing yielded, with a nil message:
// the loop could not begin, or the queue was out of reach when the idle timeout
// passed.
func (q *PullQueue[T]) Messages(ctx context.Context) iter.Seq2[*Message[T], error] {
	return func(yield func(*Message[T], error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(q.closed, cancel)()
		c, err := q.consume(ctx)
		if err == nil {
			defer c.leave()
			err = c.run(ctx, yield)
		}
		if errors.Is(err, errClosed) || err != nil && ctx.Err() == nil {
			yield(nil, err)
		}
	}
}
