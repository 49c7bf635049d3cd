package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/transport"
)

// longestPeek is more than any server that cannot scan shows.
const longestPeek = 1000

var errKeepsFilling = errors.New("the queue fills as fast as it is read")

func (c *checker) checkQueues(ctx context.Context) error {
	if err := c.checkQueue(ctx, queued, c.Queue); err != nil || c.build.Jobs != nil && c.Backend.HasStore() {
		return err // a poisoned job is retried from its row
	}
	return c.checkQueue(ctx, poisoned, c.PoisonQueue)
}

// checkQueue never receives a message. That would hide it from the running service and
// raise its delivery count, which the service takes for the trace of a crash.
func (c *checker) checkQueue(ctx context.Context, place, name string) error {
	queue, seen := c.Backend.Queue(name), 0
	var counts transport.Counts
	err := c.Backend.Retry(ctx, func() (err error) {
		counts, err = c.Backend.Transport.Count(ctx, queue)
		return err
	})
	visit := func(d transport.Delivery) error {
		if seen++; seen > 2*counts.Total+longestPeek {
			return errKeepsFilling
		}
		return c.checkBytes(ctx, place, d)
	}
	scanner, scans := c.Backend.Transport.(transport.Scanner)
	peeker, peeks := c.Backend.Transport.(transport.Peeker)
	switch {
	case err != nil:
	case scans:
		err = scanner.Scan(ctx, queue, visit)
	case peeks:
		var head []transport.Delivery
		head, err = peeker.Peek(ctx, queue, longestPeek)
		for i := 0; i < len(head) && err == nil; i++ {
			err = visit(head[i])
		}
		if counts.Total > seen {
			c.miss(counts.Total-seen, place+": this back end shows only the head of a queue, and nothing that is delayed or being handled")
		}
	case counts.Total > 0 || place == queued:
		c.miss(0, fmt.Sprintf("the %s (%d, and any that are delayed or being handled): this back end cannot show one without raising its delivery count", place, counts.Total))
	}
	switch {
	case errors.Is(err, errKeepsFilling):
		c.miss(0, fmt.Sprintf("the %s that came during the check", place))
	case !errors.Is(err, transport.ErrQueueNotFound):
		return err
	case place == queued:
		c.miss(0, fmt.Sprintf("the queue %s, which does not exist: unless the service is new, this is not its back end or prefix", queue))
	}
	return nil
}
