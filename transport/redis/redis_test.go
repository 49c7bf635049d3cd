package redis_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	server "github.com/sagabus/sagabus/test/testserver/redis"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/redis"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestMain(m *testing.M) {
	// After an outage, the client's probe can outlive Close by a second.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

const queue = "orders"

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func open(tb testing.TB, url string) transport.Transport {
	tb.Helper()
	return openWith(tb, url, transport.Settings{})
}

func openWith(tb testing.TB, url string, s transport.Settings) transport.Transport {
	tb.Helper()
	q, err := redis.Open(tb.Context(), url, s)
	check(tb, err)
	tb.Cleanup(func() { q.Close() })
	return q
}

func listen(tb testing.TB, q transport.Transport, lease time.Duration) transport.Receiver {
	tb.Helper()
	r, err := q.Listen(tb.Context(), queue, transport.ListenOptions{Lease: lease})
	check(tb, err)
	tb.Cleanup(func() { r.Close() })
	return r
}

func send(ctx context.Context, q transport.Transport, body string) error {
	return q.Send(ctx, []transport.Message{{Queue: queue, Body: []byte(body)}})
}

// receive waits far longer than it allows, so only a wake-up can satisfy it.
func receive(t *testing.T, r transport.Receiver) transport.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := r.Receive(ctx, 1, time.Hour)
	check(t, err)
	return got[0]
}

func wantCounts(t *testing.T, q transport.Transport, total, hidden int) {
	t.Helper()
	if got, err := q.Count(t.Context(), queue); err != nil || got != (transport.Counts{Total: total, Hidden: hidden}) {
		t.Fatalf("got %+v, %v; want %d with %d hidden", got, err, total, hidden)
	}
}

func conform(t *testing.T, url string) {
	transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t, url) }, transporttest.Options{})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server.ForEachSetup(t, conform)
}

func TestNoCreateLeavesAMissingQueueMissing(t *testing.T) {
	t.Parallel()
	q := openWith(t, server.Start(t).URL, transport.Settings{NoCreate: true})
	_, listenErr := q.Listen(t.Context(), queue, transport.ListenOptions{})
	for _, err := range []error{listenErr, send(t.Context(), q, "a")} {
		if !errors.Is(err, transport.ErrQueueNotFound) {
			t.Errorf("got %v", err)
		}
	}
}

func TestPrefixesKeepBusesApart(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	check(t, send(t.Context(), open(t, s.URL+"?prefix=one"), "a"))
	if _, err := open(t, s.URL+"?prefix=two").Count(t.Context(), queue); !errors.Is(err, transport.ErrQueueNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestAnIdleReceiverIsWokenByAnotherClient(t *testing.T) {
	t.Parallel()
	server.ForEachSetup(t, func(t *testing.T, url string) {
		sender, r := open(t, url), listen(t, open(t, url), time.Hour)
		later := func(act func() error) {
			done := make(chan error, 1)
			time.AfterFunc(50*time.Millisecond, func() { done <- act() })
			t.Cleanup(func() { check(t, <-done) })
		}
		ctx := context.Background()
		check(t, sender.Send(ctx, []transport.Message{{Queue: queue, Delay: 1<<63 - 1}}))
		for _, delay := range []time.Duration{0, 100 * time.Millisecond} {
			later(func() error { return sender.Send(ctx, []transport.Message{{Queue: queue, Delay: delay}}) })
			held := receive(t, r)
			later(func() error { return held.Lease.Requeue(ctx, nil, delay) })
			if again := receive(t, r); again.Count != 2 {
				t.Errorf("count %d after a requeue", again.Count)
			}
		}
	})
}

func TestAnIdleReceiverDoesNotPoll(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	r := listen(t, open(t, s.URL), time.Hour)
	_, err := r.Receive(t.Context(), 1, time.Second)
	check(t, err)
	// One look at the start, and one when the subscription is confirmed.
	if scripts := infoNumber(t, s, scriptsRun); scripts > 2 {
		t.Errorf("%d scripts ran, want at most 2", scripts)
	}
}

// Every script reads the time once.
const scriptsRun = "cmdstat_time:calls="

func TestConcurrentSendsAndAcksShareScripts(t *testing.T) {
	t.Parallel()
	const count = 1000
	s := server.Start(t)
	q := open(t, s.URL)
	r := listen(t, q, time.Hour)
	var calls errgroup.Group
	for range count {
		calls.Go(func() error { return send(t.Context(), q, "a") })
	}
	check(t, calls.Wait())
	deliveries, err := r.Receive(t.Context(), count, time.Hour)
	check(t, err)
	for _, d := range deliveries {
		calls.Go(func() error { return d.Lease.Ack(t.Context()) })
	}
	check(t, calls.Wait())
	if scripts := infoNumber(t, s, scriptsRun); scripts > count/2 {
		t.Errorf("%d scripts for %d sends and as many acknowledgements", scripts, count)
	}
	wantCounts(t, q, 0, 0)
}

func TestAReceiverFindsWhatWasSentWhileItsSubscriptionWasCut(t *testing.T) {
	t.Parallel()
	s := server.StartRestricted(t)
	q := open(t, s.URL)
	r := listen(t, q, time.Hour)
	s.Await(queue, "PUBSUB", "CHANNELS")
	done := make(chan error)
	go func() {
		_, err := r.Receive(t.Context(), 1, time.Hour)
		done <- err
	}()
	s.Await("cmdstat_zrangebyscore", "INFO", "commandstats")
	s.Do("ACL", "SETUSER", "sagabus", "-publish")
	check(t, send(t.Context(), q, "unannounced"))
	s.Do("CLIENT", "KILL", "TYPE", "pubsub")
	check(t, <-done)
	wantCounts(t, q, 1, 1)
}

func TestALostAnswerNeitherCopiesNorStrandsAMessage(t *testing.T) {
	t.Parallel()
	proxy := server.Start(t).StartProxy()
	q := open(t, proxy.URL)
	r := listen(t, q, time.Hour)
	lost := make(chan struct{}, 4)
	loseNext := func() { proxy.LoseNextAnswer(func() { lost <- struct{}{} }) }

	loseNext()
	check(t, send(t.Context(), q, "first"))
	check(t, send(t.Context(), q, "second"))
	wantCounts(t, q, 2, 0)

	loseNext()
	d := receive(t, r)
	if string(d.Body) != "first" || d.Count != 1 {
		t.Errorf("got %s with count %d", d.Body, d.Count)
	}
	wantCounts(t, q, 2, 1)

	loseNext()
	_, err := d.Lease.Renew(t.Context())
	check(t, err)

	loseNext()
	if err := d.Lease.Ack(t.Context()); !errors.Is(err, transport.ErrLeaseLost) {
		check(t, err)
	}
	wantCounts(t, q, 1, 0)
	if len(lost) != 4 {
		t.Errorf("%d answers were lost, want 4", len(lost))
	}
}

func TestACancelledReceiveStrandsNothing(t *testing.T) {
	t.Parallel()
	for _, closes := range []bool{false, true} {
		proxy := server.Start(t).StartProxy()
		q := open(t, proxy.URL)
		r := listen(t, q, time.Hour)
		check(t, errors.Join(send(t.Context(), q, "a"), send(t.Context(), q, "b")))
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan struct{})
		proxy.LoseNextAnswer(func() { cancel(); <-returned })
		_, err := r.Receive(ctx, 2, time.Hour)
		close(returned)
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		wantCounts(t, q, 2, 2)
		if closes {
			check(t, r.Close())
			r = listen(t, q, time.Hour)
		}
		if a, b := receive(t, r), receive(t, r); a.Count != 1 || b.Count != 1 {
			t.Errorf("counts %d and %d, want first deliveries", a.Count, b.Count)
		}
	}
}

func TestDueTimesKeepTheirMicroseconds(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	q := open(t, s.URL)
	const count = 200
	msgs := make([]transport.Message, count)
	for i := range msgs {
		msgs[i] = transport.Message{Queue: queue, Delay: time.Hour + time.Duration(i)*time.Microsecond}
	}
	check(t, q.Send(t.Context(), msgs))
	const unrounded = `local n, all = 0, redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
for i = 2, #all, 2 do if all[i] % 100 ~= 0 then n = n + 1 end end return n > 0 and 'yes' or 'no'`
	if s.Do("EVAL", unrounded, 1, "sagabus:v1:queue:{orders}:due") != "yes" {
		t.Error("every due time is rounded to 14 digits")
	}
}

func TestAFullServerRefusesSendsAndCanBeDrained(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	q := open(t, s.URL)
	r := listen(t, q, time.Hour)
	check(t, send(t.Context(), q, "kept"))
	s.Do("CONFIG", "SET", "maxmemory", 1)
	if err := send(t.Context(), q, "refused"); !strings.Contains(fmt.Sprint(err), "OOM") {
		t.Fatalf("got %v", err)
	}
	check(t, receive(t, r).Lease.Requeue(t.Context(), []byte("changed"), 0))
	d := receive(t, r)
	_, err := d.Lease.Renew(t.Context())
	check(t, errors.Join(err, d.Lease.Ack(t.Context())))
	wantCounts(t, q, 0, 0)
}

func TestVolatileEvictionSparesMessages(t *testing.T) {
	t.Parallel()
	s := server.Start(t, "--maxmemory-policy", "volatile-lru")
	q := open(t, s.URL)
	check(t, send(t.Context(), q, "a"))
	d := receive(t, listen(t, q, time.Hour))
	s.Do("CONFIG", "SET", "maxmemory", 1)
	s.Await("evicted_keys:1", "INFO", "stats")
	wantCounts(t, q, 1, 1)
	check(t, d.Lease.Ack(t.Context()))
}

func TestEvictedBodiesAreReportedAndDoNotBlockTheQueue(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	var log strings.Builder
	q := openWith(t, s.URL, transport.Settings{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	check(t, send(t.Context(), q, "evicted"))
	s.Do("DEL", "sagabus:v1:queue:{orders}:bodies")
	check(t, send(t.Context(), q, "later"))
	if d := receive(t, listen(t, q, time.Hour)); string(d.Body) != "later" || !strings.Contains(log.String(), "noeviction") {
		t.Errorf("got %q and the log %q", d.Body, log.String())
	}
}

func TestAScriptThatFailsMidwayLosesNoMessage(t *testing.T) {
	t.Parallel()
	s := server.StartRestricted(t)
	q := open(t, s.URL)
	r := listen(t, q, 200*time.Millisecond)
	check(t, send(t.Context(), q, "a"))
	d := receive(t, r)
	s.Do("ACL", "SETUSER", "sagabus", "-zadd", "-zrem")
	if d.Lease.Ack(t.Context()) == nil || d.Lease.Requeue(t.Context(), nil, 0) == nil || send(t.Context(), q, "b") == nil {
		t.Error("a forbidden call succeeded")
	}
	s.Do("ACL", "SETUSER", "sagabus", "+zadd", "+zrem")
	if again := receive(t, r); string(again.Body) != "a" {
		t.Errorf("got %q", again.Body)
	}
}
