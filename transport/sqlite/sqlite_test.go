package sqlite

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/transporttest"
)

var (
	_ transport.Lister = (*queues)(nil)
	_ transport.Peeker = (*queues)(nil)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "bus.db") }

func open(t testing.TB, url string) *queues {
	t.Helper()
	q, err := drivers.Find[transport.Transport]("sqlite")(t.Context(), url, transport.Settings{})
	must(t, err)
	t.Cleanup(func() { must(t, q.Close()) })
	return q.(*queues)
}

func listen(t testing.TB, q *queues, lease time.Duration) transport.Receiver {
	t.Helper()
	r, err := q.Listen(t.Context(), "work", transport.ListenOptions{Lease: lease})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func fill(t testing.TB, q *queues, n int) {
	t.Helper()
	msgs, body := make([]transport.Message, n), make([]byte, 256)
	for i := range msgs {
		msgs[i] = transport.Message{Queue: "work", Body: body}
	}
	must(t, q.Send(t.Context(), msgs))
}

func receiveOne(t *testing.T, r transport.Receiver, limit int) transport.Delivery {
	t.Helper()
	got, err := r.Receive(t.Context(), limit, time.Minute)
	if err != nil || len(got) != 1 {
		t.Fatalf("got %v, %v", got, err)
	}
	return got[0]
}

func TestConformance(t *testing.T) {
	url := newURL(t)
	transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t, url) },
		transporttest.Options{ShortestLease: 300 * time.Millisecond})
}

func TestNoCreateMakesNoQueue(t *testing.T) {
	q, err := Open(t.Context(), newURL(t), transport.Settings{NoCreate: true})
	must(t, err)
	defer q.Close()
	_, listening := q.Listen(t.Context(), "work", transport.ListenOptions{})
	sending := q.Send(t.Context(), []transport.Message{{Queue: "work"}})
	if !errors.Is(listening, transport.ErrQueueNotFound) || !errors.Is(sending, transport.ErrQueueNotFound) {
		t.Errorf("got %v and %v", listening, sending)
	}
}

func TestAnOldLeaseCannotTouchTheNextMessageInItsRow(t *testing.T) {
	q := open(t, newURL(t))
	r := listen(t, q, time.Hour)
	fill(t, q, 1)
	old := receiveOne(t, r, 1).Lease
	must(t, old.Ack(t.Context()))
	fill(t, q, 1)
	next := receiveOne(t, r, 1).Lease
	if err := old.Ack(t.Context()); !errors.Is(err, transport.ErrLeaseLost) {
		t.Errorf("got %v, want ErrLeaseLost", err)
	}
	must(t, next.Ack(t.Context()))
}

func TestALongQueueIsDeletedWhole(t *testing.T) {
	q := open(t, newURL(t))
	fill(t, q, 2*deleteBatch)
	must(t, q.Delete(t.Context(), "work"))
	fill(t, q, 1)
	if counts, err := q.Count(t.Context(), "work"); err != nil || counts.Total != 1 {
		t.Errorf("got %+v, %v", counts, err)
	}
}

func TestAReceiveNeitherScansNorSorts(t *testing.T) {
	q := open(t, newURL(t))
	for _, query := range []string{selectVisible, selectNextDue} {
		var step, plan string
		must(t, q.db.Read(t.Context(), func(c *sqlitedb.Conn) error {
			return c.Each("EXPLAIN QUERY PLAN "+query, []any{1, 1, 1}[:strings.Count(query, "?")],
				[]any{new(int), new(int), new(int), &step}, func() { plan += step + "\n" })
		}))
		if !strings.Contains(plan, "messages_due") || strings.Contains(plan, "SCAN") || strings.Contains(plan, "TEMP") {
			t.Errorf("%s\nruns as\n%s", query, plan)
		}
	}
}

func TestAnIdlePollNeedsNoWriter(t *testing.T) {
	q := open(t, newURL(t))
	must(t, q.Send(t.Context(), []transport.Message{{Queue: "work", Delay: time.Hour}}))
	r := listen(t, q, time.Hour)
	polled := make(chan error, 1)
	must(t, q.db.Write(t.Context(), sqlitedb.Volatile, func(*sqlitedb.Conn) error {
		go func() {
			_, err := r.Receive(t.Context(), 1, 10*time.Millisecond)
			polled <- err
		}()
		select {
		case err := <-polled:
			return err
		case <-time.After(time.Minute):
			return errors.New("the poll waits for the writer")
		}
	}))
}

func TestALocalSendOrRequeueWakesTheReceiver(t *testing.T) {
	q := open(t, newURL(t))
	bell := q.db.Bells().Listen("work")
	defer bell.Close()
	fill(t, q, 1)
	sent := bell.Wait(t.Context(), 0)
	must(t, receiveOne(t, listen(t, q, time.Hour), 1).Lease.Requeue(t.Context(), nil, time.Millisecond))
	if requeued := bell.Wait(t.Context(), time.Minute); !sent || !requeued {
		t.Errorf("woken by the send: %v, by the requeue: %v", sent, requeued)
	}
}

func TestAWaitingReceiverSeesAnotherProcess(t *testing.T) {
	if url := os.Getenv("SQLITE_CHILD_URL"); url != "" {
		fill(t, open(t, url), 1)
		return
	}
	url := newURL(t)
	r := listen(t, open(t, url), time.Hour)
	sender := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	sender.Env = append(os.Environ(), "SQLITE_CHILD_URL="+url)
	must(t, sender.Start())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := r.Receive(ctx, 1, time.Hour)
	if err = errors.Join(err, sender.Wait()); err != nil || len(got) != 1 {
		t.Errorf("got %v, %v", got, err)
	}
}

const workers = 64

func BenchmarkSend(b *testing.B) {
	q := open(b, newURL(b))
	msgs := []transport.Message{{Queue: "work", Body: make([]byte, 256)}}
	var started atomic.Int64
	var senders sync.WaitGroup
	b.ResetTimer()
	for range workers {
		senders.Go(func() {
			for started.Add(1) <= int64(b.N) {
				if err := q.Send(b.Context(), msgs); err != nil {
					b.Error(err)
				}
			}
		})
	}
	senders.Wait()
}

func BenchmarkConsume(b *testing.B) {
	q := open(b, newURL(b))
	fill(b, q, b.N)
	r := listen(b, q, time.Hour)
	held := make(chan transport.Lease, workers)
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer close(held)
	b.ResetTimer()
	for range workers {
		consumers.Go(func() {
			for l := range held {
				if err := l.Ack(b.Context()); err != nil {
					b.Error(err)
				}
			}
		})
	}
	for left := b.N; left > 0; {
		got, err := r.Receive(b.Context(), workers, time.Second)
		must(b, err)
		for _, d := range got {
			held <- d.Lease
		}
		left -= len(got)
	}
}

// A flush after the commit would be faster, but a power cut could then take back
// a message that a receiver has begun to act on.
func TestASendIsFlushedByItsOwnCommit(t *testing.T) {
	const full = 2
	q := open(t, newURL(t))
	must(t, q.db.Write(t.Context(), sqlitedb.Volatile, func(c *sqlitedb.Conn) error {
		_, err := c.Exec(`CREATE TEMP TABLE levels (level);
			CREATE TEMP TRIGGER note AFTER INSERT ON messages BEGIN INSERT INTO levels SELECT * FROM pragma_synchronous; END`)
		return err
	}))
	must(t, q.Send(t.Context(), []transport.Message{{Queue: "work"}}))
	var level int
	must(t, q.db.Write(t.Context(), sqlitedb.Volatile, func(c *sqlitedb.Conn) error {
		_, err := c.One(`SELECT level FROM levels`, nil, &level)
		return err
	}))
	if level != full {
		t.Errorf("synchronous is %d, want %d", level, full)
	}
}
