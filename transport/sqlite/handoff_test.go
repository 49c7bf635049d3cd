package sqlite

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

// standingBy has a receiver wait with no poll, and returns what awaits its result.
func standingBy(ctx context.Context, t *testing.T, q *queues) (result func() []transport.Delivery) {
	r, taken := listen(t, q, time.Hour).(*receiver), make(chan []transport.Delivery, 1)
	go func() { taken <- r.standBy(ctx, 2, time.Minute) }()
	for {
		if _, isWaiting := standbys.Load(place{q.db.Bells(), "work"}); isWaiting {
			return func() []transport.Delivery { return <-taken }
		}
		runtime.Gosched()
	}
}

func expectCounts(t *testing.T, q *queues, want transport.Counts) {
	t.Helper()
	if got, err := q.Count(t.Context(), "work"); err != nil || got != want {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
}

func TestASendTakesUpToTheLimitForAWaitingReceiver(t *testing.T) {
	q := open(t, newURL(t))
	result := standingBy(t.Context(), t, q)
	fill(t, q, 3)
	expectCounts(t, q, transport.Counts{Total: 3, Hidden: 2})
	for _, d := range result() {
		if must(t, d.Lease.Ack(t.Context())); d.Count != 1 {
			t.Errorf("the delivery count is %d", d.Count)
		}
	}
	expectCounts(t, q, transport.Counts{Total: 1})
}

func TestASendTakesNothingForAReceiverThatHasLeftOrReadsAnotherFile(t *testing.T) {
	q, other := open(t, newURL(t)), open(t, newURL(t))
	ctx, cancel := context.WithCancel(t.Context())
	result := standingBy(ctx, t, q)
	fill(t, other, 1)
	cancel()
	if got := result(); len(got) > 0 {
		t.Errorf("got %v", got)
	}
	fill(t, q, 1)
	expectCounts(t, q, transport.Counts{Total: 1})
}

func TestASendTakesNothingForAClosedTransport(t *testing.T) {
	url := newURL(t)
	q, other := open(t, url), open(t, url)
	result := standingBy(t.Context(), t, q)
	must(t, q.Close())
	fill(t, other, 1)
	if got := result(); len(got) > 0 {
		t.Errorf("got %v", got)
	}
	expectCounts(t, other, transport.Counts{Total: 1})
}

func TestACancelledReceiverLeavesAWriteThatIsStuck(t *testing.T) {
	q := open(t, newURL(t))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := standingBy(ctx, t, q)
	var h handoff
	m := transport.Message{Queue: "work"}
	send := func(c *sqlitedb.Conn) error {
		_, err := q.enqueue(c, m, time.Now())
		return errors.Join(err, h.take(c, q.db, []transport.Message{m}))
	}
	undone := errors.New("a neighbour fails")
	if err := q.db.Write(t.Context(), sqlitedb.Durable, func(c *sqlitedb.Conn) error { return errors.Join(send(c), undone) }); !errors.Is(err, undone) {
		t.Fatal(err)
	}
	cancel()
	if got := result(); len(got) > 0 {
		t.Errorf("got %v", got)
	}
	h.end(q.db.Write(t.Context(), sqlitedb.Durable, send))
	expectCounts(t, q, transport.Counts{Total: 1})
}

func TestAReceiverGetsWhatWasTakenOnlyIfTheWriteHolds(t *testing.T) {
	for outcome, want := range map[error]int{nil: 1, errors.New("the disk fails"): 0} {
		q := open(t, newURL(t))
		ctx, cancel := context.WithCancel(t.Context())
		result := standingBy(ctx, t, q)
		var h handoff
		m := transport.Message{Queue: "work"}
		h.end(q.db.Write(t.Context(), sqlitedb.Durable, func(c *sqlitedb.Conn) error {
			defer cancel() // too late for the receiver to leave
			_, err := q.enqueue(c, m, time.Now())
			return errors.Join(err, h.take(c, q.db, []transport.Message{m}), outcome)
		}))
		if got := result(); len(got) != want {
			t.Errorf("after %v: got %d messages, want %d", outcome, len(got), want)
		}
		expectCounts(t, q, transport.Counts{Total: want, Hidden: want})
	}
}

func TestASendRingsOnlyForWhatItLeftInTheQueue(t *testing.T) {
	now, later := transport.Message{Queue: "work"}, transport.Message{Queue: "work", Delay: time.Millisecond}
	for name, c := range map[string]struct {
		msgs  []transport.Message
		rings bool
	}{
		"all taken":      {[]transport.Message{now}, false},
		"over the limit": {[]transport.Message{now, now, now}, true},
		"one delayed":    {[]transport.Message{now, later}, true},
	} {
		q := open(t, newURL(t))
		result, other := standingBy(t.Context(), t, q), q.db.Bells().Listen("work")
		must(t, q.Send(t.Context(), c.msgs))
		if got, rang := result(), other.Wait(t.Context(), 20*time.Millisecond); len(got) == 0 || rang != c.rings {
			t.Errorf("%s: got %d messages, and the bell rang: %v", name, len(got), rang)
		}
		other.Close()
	}
}

func TestHandoffsSlowThePollsUntilOneFindsAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, newURL(t))
		r := listen(t, q, time.Hour)
		pollFinds := func() time.Duration {
			start := time.Now()
			time.AfterFunc(time.Microsecond, func() { sendUnannounced(t, q) })
			receiveSome(t, r)
			return time.Since(start)
		}
		for range 10 {
			time.AfterFunc(time.Microsecond, func() { fill(t, q, 1) })
			receiveSome(t, r)
		}
		if first, second := pollFinds(), pollFinds(); first != longestPoll || second != shortestPoll {
			t.Errorf("polls found messages after %s and %s", first, second)
		}
	})
}

func TestAHandoffHidesNoMessageFromTheNextReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, newURL(t))
		r := listen(t, q, time.Hour)
		handOver := func() {
			time.AfterFunc(time.Microsecond, func() { fill(t, q, 1) })
			receiveSome(t, r)
		}
		start, delays := time.Now(), []time.Duration{3 * shortestPoll, 9 * shortestPoll}
		for _, delay := range delays {
			must(t, q.Send(t.Context(), []transport.Message{{Queue: "work", Delay: delay}}))
		}
		for _, delay := range delays {
			for range 10 {
				handOver()
			}
			if receiveSome(t, r); time.Since(start) > delay+shortestPoll {
				t.Errorf("a delay of %s took %s", delay, time.Since(start))
			}
		}
		handOver()
		sendUnannounced(t, q)
		if got, err := r.Receive(t.Context(), 2, 0); err != nil || len(got) != 1 {
			t.Errorf("a receive with no wait got %v, %v", got, err)
		}
	})
}

// sendUnannounced sends as another process does.
func sendUnannounced(t *testing.T, q *queues) {
	must(t, q.db.Write(t.Context(), sqlitedb.Durable, func(c *sqlitedb.Conn) error {
		_, err := q.enqueue(c, transport.Message{Queue: "work"}, time.Now())
		return err
	}))
}

// receiveSome leaves room in its batch, so that the queue counts as emptied.
func receiveSome(t *testing.T, r transport.Receiver) {
	t.Helper()
	receiveOne(t, r, 2)
}
