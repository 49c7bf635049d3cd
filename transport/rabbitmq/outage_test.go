package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	server "github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/transport"
)

// These scenarios disturb the whole broker, so they take turns on their own.
func TestOutage(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	t.Run("a late ack removes no other message", func(t *testing.T) { lateAck(newFixture(t, s)) })
	t.Run("a memory alarm fails sends clearly and spares receivers", func(t *testing.T) { memoryAlarm(newFixture(t, s)) })
	t.Run("a delivery held past the consumer timeout comes again", func(t *testing.T) { consumerTimeout(newFixture(t, s)) })
	t.Run("a kill under load loses nothing", func(t *testing.T) { killUnderLoad(newFixture(t, s)) })
}

func (f *fixture) awaitLeaseLost(d transport.Delivery) {
	f.Helper()
	f.eventually("losing the lease", func() bool {
		_, err := d.Lease.Renew(f.ctx)
		return errors.Is(err, transport.ErrLeaseLost)
	})
}

func lateAck(f *fixture) {
	f.send("m", 0)
	r := f.listen(1)
	old := f.expect(r, "m")
	f.eval(`[exit(P, kill) || P <- rabbit_networking:local_connections()]`)
	f.awaitLeaseLost(old)
	f.expect(r, "m") // has the same delivery tag, on another channel
	for _, err := range []error{old.Lease.Ack(f.ctx), old.Lease.Requeue(f.ctx, []byte("stale"), 0)} {
		if !errors.Is(err, transport.ErrLeaseLost) {
			f.Errorf("got %v, want ErrLeaseLost", err)
		}
	}
	f.must(r.Close())
	f.expect(f.listen(1), "m")
}

func memoryAlarm(f *fixture) {
	f.send("before", 0)
	leaving := f.open(f.server.URL)
	const alarm = `{resource_limit, memory, node()}`
	f.eval(`rabbit_alarm:set_alarm({%s, []})`, alarm)

	// More than the socket takes, so that the write itself is stuck.
	flood := transport.Message{Queue: f.queue + "-flood", Body: make([]byte, 8<<20)}
	f.eventually("being blocked", func() bool {
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		err := leaving.Send(ctx, []transport.Message{flood, flood, flood})
		return err != nil && strings.Contains(err.Error(), "blocked publishers")
	})
	f.must(leaving.Close())

	f.eventually("giving up", func() bool {
		err := f.tr.Send(f.ctx, []transport.Message{flood, flood, flood})
		return err != nil && strings.Contains(err.Error(), "memory") && f.ctx.Err() == nil
	})
	f.wantError(f.trySend("refused", 0), "blocked publishers")
	r := f.listen(1)
	f.must(f.expect(r, "before").Lease.Ack(f.ctx))

	f.eval(`rabbit_alarm:clear_alarm(%s)`, alarm)
	f.eventually("sending again", func() bool { return f.trySend("after", 0) == nil })
	f.expect(r, "after")
}

func consumerTimeout(f *fixture) {
	const settings = `application:set_env(rabbit, consumer_timeout, %d), application:set_env(rabbit, channel_tick_interval, %d)`
	// A queue that someone else declared has the broker's timeout on any version.
	_, err := f.plainClient().QueueDeclare(f.queue, true, false, false, false, map[string]any{"x-queue-type": "quorum"})
	f.must(err)
	f.send("slow", 0)
	f.eval(settings, 500, 100)
	defer f.eval(settings, 1800000, 60000)
	r := f.listen(1)
	f.awaitLeaseLost(f.expect(r, "slow"))
	if d := f.expect(r, "slow"); d.Count < 2 {
		f.Errorf("count %d, want more than 1", d.Count)
	}
}

func killUnderLoad(f *fixture) {
	var mu sync.Mutex
	sent, handled := map[string]bool{}, map[string]bool{}
	note := func(set map[string]bool, body []byte) {
		mu.Lock()
		defer mu.Unlock()
		set[string(body)] = true
	}
	sendMore := func(n int) {
		mu.Lock()
		n += len(sent)
		mu.Unlock()
		f.eventually("sending", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(sent) >= n
		})
	}
	sending, stopSending := context.WithCancel(f.ctx)
	receiving, stopReceiving := context.WithCancel(f.ctx)
	var senders, receivers sync.WaitGroup
	defer func() { stopSending(); stopReceiving(); senders.Wait(); receivers.Wait() }()

	f.open(f.server.URL + "?delays=prepare")
	r := f.listen(32)
	f.must(f.server.SyncQueues())
	receivers.Go(func() {
		for receiving.Err() == nil {
			deliveries, err := r.Receive(receiving, 32, time.Second)
			if err != nil {
				time.Sleep(50 * time.Millisecond)
			}
			for i, d := range deliveries {
				if d.Count == 1 && i%8 == 1 {
					receivers.Go(func() { _ = d.Lease.Requeue(receiving, nil, 100*time.Millisecond) })
					continue
				}
				note(handled, d.Body)
				_ = d.Lease.Ack(receiving) // if it fails, the message comes again
			}
		}
	})
	for sender := range 8 {
		senders.Go(func() {
			for i := 0; sending.Err() == nil; i++ {
				m := transport.Message{Queue: f.queue, Body: fmt.Appendf(nil, "%d-%d", sender, i), Delay: time.Duration(i%3) * 450 * time.Millisecond}
				if f.tr.Send(sending, []transport.Message{m}) == nil {
					note(sent, m.Body)
				} else {
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
	sendMore(1000)
	f.server.Restart()
	sendMore(500)
	stopSending()
	senders.Wait()

	total := len(sent)
	defer func() { f.Logf("%d of %d confirmed messages are missing", len(sent), total) }()
	f.eventually("waiting for every confirmed message", func() bool {
		mu.Lock()
		defer mu.Unlock()
		maps.DeleteFunc(sent, func(body string, _ bool) bool { return handled[body] })
		return len(sent) == 0
	})
}
