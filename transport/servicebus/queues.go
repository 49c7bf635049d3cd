package servicebus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/transport"
)

const (
	poisonSuffix = "-poison"
	// queueMegabytes is the most that every tier grants. The default is a fifth of it.
	queueMegabytes            = 5 << 10
	shortestLock, longestLock = 5 * time.Second, 5 * time.Minute
	shortestIdle              = 5 * time.Minute
	// The pauses between these tries add up to about 13 seconds.
	createTries = 8
)

// A name becomes a path, so nothing in it may lead elsewhere.
var validName = regexp.MustCompile(`^[[:alnum:]]([[:word:].-]*[[:alnum:]])?(/[[:alnum:]]([[:word:].-]*[[:alnum:]])?)*$`)

func checkName(queue string) error {
	if len(queue) > 260 || !validName.MatchString(queue) {
		return errors.New("a name is at most 260 letters, digits and inner . - _ or /")
	}
	return nil
}

// isoDuration writes a duration in whole seconds, in the form that the service takes.
func isoDuration(d time.Duration) *string {
	text, seconds := "PT", int64(math.Ceil(d.Seconds()))
	if seconds >= 60 {
		text += fmt.Sprintf("%dM", seconds/60)
	}
	if seconds%60 > 0 {
		text += fmt.Sprintf("%dS", seconds%60)
	}
	return &text
}

func lockDuration(lease time.Duration) *string {
	if lease <= 0 {
		lease = time.Minute
	}
	return isoDuration(min(max(lease, shortestLock), longestLock))
}

// createFor makes a queue and then uses it. The service answers "conflict" also
// while another client is still making or deleting the queue, so it may take a
// while to appear.
func (n *namespace) createFor(ctx context.Context, queue string, o transport.ListenOptions, use func() (stillMissing bool)) error {
	pauses := backoff.Policy{First: 100 * time.Millisecond, Longest: 10 * time.Second}
	for try := 1; ; try++ {
		if err := n.create(ctx, queue, o); err != nil || !use() {
			return err
		}
		if try == createTries {
			// This is not ErrQueueNotFound, because callers would take that for final.
			return errors.New("the queue is still being created or deleted: try again")
		}
		if !backoff.Sleep(ctx, pauses.Pause(try)) {
			return ctx.Err()
		}
	}
}

// create makes a queue that was found missing, if that is allowed. A queue that
// exists is never changed, since an update can drop the locks that other processes hold.
func (n *namespace) create(ctx context.Context, queue string, o transport.ListenOptions) error {
	if o.MustExist {
		return transport.ErrQueueNotFound
	}
	if n.noCreate {
		return fmt.Errorf("%w, and creating queues is turned off: create it in the namespace", transport.ErrQueueNotFound)
	}
	properties := &admin.QueueProperties{
		LockDuration: lockDuration(o.Lease),
		// The default of 10 would count outages and shutdowns as attempts.
		MaxDeliveryCount:                 new(int32(math.MaxInt32)),
		DeadLetteringOnMessageExpiration: new(true),
		MaxSizeInMegabytes:               new(int32(queueMegabytes)),
	}
	if o.Temporary > 0 {
		properties.AutoDeleteOnIdle = isoDuration(max(o.Temporary, shortestIdle))
	}
	_, err := n.admin.CreateQueue(ctx, queue, &admin.CreateQueueOptions{Properties: properties})
	switch {
	case hasStatus(err, http.StatusConflict):
		return nil
	case hasStatus(err, http.StatusUnauthorized):
		return fmt.Errorf("%w and may not be created: %w", transport.ErrQueueNotFound, err)
	}
	return err
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		return *p
	}
	return value
}

// Count cannot tell hidden messages: the service counts locked ones as active.
func (n *namespace) Count(ctx context.Context, queue string) (transport.Counts, error) {
	b, err := n.Survey(ctx, queue)
	return transport.Counts{Total: b.Due + b.Scheduled, Hidden: -1}, err
}

// Survey counts locked messages as due, since the broker does.
func (n *namespace) Survey(ctx context.Context, queue string) (transport.Backlog, error) {
	if err := checkName(queue); err != nil {
		return transport.Backlog{}, queueError(queue, err)
	}
	b, missing := transport.Backlog{Leased: -1, OldestDue: -1}, transport.ErrQueueNotFound
	for _, e := range entitiesOf(queue) {
		found, err := n.admin.GetQueueRuntimeProperties(ctx, e.queue, nil)
		switch {
		case err != nil:
			return transport.Backlog{}, queueError(queue, err)
		case found == nil:
		case !e.deadLetters:
			b.Due, b.Scheduled, missing = b.Due+int(found.ActiveMessageCount), int(found.ScheduledMessageCount), nil
		case found.DeadLetterMessageCount > 0:
			b.Due, missing = b.Due+int(found.DeadLetterMessageCount), nil
		}
	}
	return b, queueError(queue, missing)
}

func (n *namespace) Delete(ctx context.Context, queue string) error {
	if err := checkName(queue); err != nil {
		return queueError(queue, err)
	}
	if _, err := n.admin.DeleteQueue(ctx, queue, nil); !hasStatus(err, http.StatusNotFound) {
		return queueError(queue, err)
	}
	return nil
}

// Queues includes the poison queue of any queue that has dead letters.
func (n *namespace) Queues(ctx context.Context, prefix string) ([]string, error) {
	var names []string
	for pager := n.admin.NewListQueuesRuntimePropertiesPager(nil); pager.More(); {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, queueError(prefix+"*", err)
		}
		for _, q := range page.QueueRuntimeProperties {
			names = append(names, q.QueueName)
			if q.DeadLetterMessageCount > 0 && !strings.HasSuffix(q.QueueName, poisonSuffix) {
				names = append(names, q.QueueName+poisonSuffix)
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names), nil
}
