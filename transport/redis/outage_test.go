package redis_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	server "github.com/sagabus/sagabus/test/testserver/redis"
	"github.com/sagabus/sagabus/transport"
)

// await gives up before the client's own refresh of a cluster's map, once a
// minute, could hide a missed failover.
func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(45 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// loseNothing sends and consumes without pause while each outage strikes. The
// consumer leaves first deliveries unsettled, so there is always much to lose.
func loseNothing(t *testing.T, url string, outages ...func()) {
	q := open(t, url)
	r := listen(t, q, 500*time.Millisecond)
	var confirmed, seen sync.Map
	var sent atomic.Int64
	var senders, consumer sync.WaitGroup
	sending, stopSending := context.WithCancel(t.Context())
	t.Cleanup(func() { senders.Wait(); consumer.Wait() })
	defer stopSending()
	for sender := range 8 {
		senders.Go(func() {
			for i := 0; sending.Err() == nil; i++ {
				if body := fmt.Sprint(sender, "-", i); send(sending, q, body) == nil {
					confirmed.Store(body, true)
					sent.Add(1)
				}
			}
		})
	}
	consumer.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; {
			deliveries, _ := r.Receive(ctx, 200, time.Second)
			var acks sync.WaitGroup
			for _, d := range deliveries {
				if d.Count > 1 {
					seen.Store(string(d.Body), true)
					acks.Go(func() { _ = d.Lease.Ack(ctx) }) // after a failure it comes again
				}
			}
			acks.Wait()
		}
	})
	for _, outage := range append(outages, stopSending) {
		goal := sent.Load() + 300
		await(t, "more sends", func() bool { return sent.Load() >= goal })
		outage()
	}
	senders.Wait()
	await(t, "an empty queue", func() bool {
		counts, err := q.Count(t.Context(), queue)
		return err == nil && counts.Total == 0
	})
	for body := range confirmed.Range {
		if _, ok := seen.Load(body); !ok {
			t.Fatalf("message %s of %d was lost", body, sent.Load())
		}
	}
}

func TestKillingTheServerUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	loseNothing(t, s.URL, s.Restart, func() { s.Do("SCRIPT", "FLUSH") }, s.Restart, s.Restart)
}

func TestKillingAClusterUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	cluster := server.StartCluster(t)
	loseNothing(t, cluster.URL, func() {
		for _, node := range cluster.Nodes {
			node.Restart()
		}
	})
}

func TestASentinelFailoverKeepsReplicatedMessagesAndLeases(t *testing.T) {
	t.Parallel()
	group := server.StartSentinel(t)
	failOver(t, group.URL, group.Primary, group.Replica)
}

func TestAClusterFailoverKeepsReplicatedMessagesAndLeases(t *testing.T) {
	t.Parallel()
	cluster := server.StartCluster(t, "--cluster-node-timeout", "4000")
	slot, err := strconv.Atoi(cluster.Nodes[0].Do("CLUSTER", "KEYSLOT", queue))
	check(t, err)
	primary := cluster.Nodes[slot*len(cluster.Nodes)/16384]
	failOver(t, cluster.URL, primary, cluster.AddReplica(primary))
}

func failOver(t *testing.T, url string, primary, replica *server.Server) {
	q := open(t, url)
	r := listen(t, q, time.Hour)
	check(t, send(t.Context(), q, "held"))
	held := receive(t, r)
	check(t, send(t.Context(), q, "waiting"))
	written := infoNumber(t, primary, "master_repl_offset:")
	await(t, "the replica", func() bool { return infoNumber(t, replica, "master_repl_offset:") >= written })
	primary.Kill()
	await(t, "the failover", func() bool {
		_, err := held.Lease.Renew(t.Context())
		return err == nil
	})
	check(t, held.Lease.Ack(t.Context()))
	if d := receive(t, r); string(d.Body) != "waiting" {
		t.Errorf("got %q", d.Body)
	}
	replica.Await(queue, "PUBSUB", "CHANNELS")
}

// infoNumber reads the number that follows a label in the answer to INFO.
func infoNumber(t *testing.T, s *server.Server, label string) (n int) {
	t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO", "all"), label)
	_, err := fmt.Sscanf(rest, "%d", &n)
	check(t, err)
	return n
}

// BenchmarkConsume receives and acknowledges from a queue that stays at least
// depth deep.
func BenchmarkConsume(b *testing.B) {
	for _, depth := range []int{1000, 1_000_000} {
		b.Run("depth="+strconv.Itoa(depth), func(b *testing.B) {
			q := open(b, server.Start(b, "--appendonly", "no").URL+"?accept_risk=no-aof")
			msgs := make([]transport.Message, 1000)
			for i := range msgs {
				msgs[i] = transport.Message{Queue: queue, Body: make([]byte, 200)}
			}
			for sent := 0; sent < depth+b.N; sent += len(msgs) {
				check(b, q.Send(b.Context(), msgs))
			}
			r := listen(b, q, time.Minute)
			b.ResetTimer()
			for left := b.N; left > 0; {
				deliveries, err := r.Receive(b.Context(), min(left, 32), time.Second)
				check(b, err)
				var acks sync.WaitGroup
				for _, d := range deliveries {
					acks.Go(func() {
						if err := d.Lease.Ack(b.Context()); err != nil {
							b.Error(err)
						}
					})
				}
				acks.Wait()
				left -= len(deliveries)
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
}
