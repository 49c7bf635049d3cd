package rabbitmq_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	server "github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestBroker(t *testing.T) {
	t.Parallel()
	tlsConfig, checkTLS := tlsScenario(t)
	s := server.Start(t, tlsConfig...)
	t.Run("conformance", func(t *testing.T) {
		t.Parallel()
		transporttest.Run(t, func(t *testing.T) transport.Transport {
			tr, err := rabbitmq.Open(t.Context(), s.URL, transport.Settings{})
			if err != nil {
				t.Fatal(err)
			}
			return tr
		}, transporttest.Options{})
	})
	for _, scenarios := range []map[string]func(*fixture){queueScenarios, limitScenarios, countScenarios, delayScenarios, accountScenarios, {"TLS": checkTLS}} {
		for name, scenario := range scenarios {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				scenario(newFixture(t, s))
			})
		}
	}
}

var queueScenarios = map[string]func(*fixture){
	"an unroutable message is not taken for sent": func(f *fixture) {
		var sending sync.WaitGroup
		f.send("first", 0)
		for range 50 {
			sending.Go(func() {
				err := f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue}, {Queue: f.queue + "-missing", MustExist: true}, {Queue: f.queue}})
				outcomes, _ := errors.AsType[transport.BatchError](err)
				if len(outcomes) != 3 || outcomes[0] != nil || !errors.Is(outcomes[1], transport.ErrQueueNotFound) || outcomes[2] != nil {
					f.Errorf("outcomes: %#v", err)
				}
			})
		}
		sending.Wait()
		f.awaitReady(101)
	},
	"concurrent acks leave the messages between them": func(f *fixture) {
		f.sendMany(f.queue, 200, 0)
		r := f.listen(200)
		var acking sync.WaitGroup
		kept := map[string]bool{}
		for i, d := range f.take(r, 200) {
			if i%50 == 20 {
				kept[string(d.Body)] = true
				continue
			}
			acking.Go(func() {
				if err := d.Lease.Ack(f.ctx); err != nil {
					f.Error(err)
				}
			})
		}
		acking.Wait()
		f.must(r.Close())
		f.awaitReady(len(kept))
		for _, d := range f.take(f.listen(10), len(kept)) {
			if !kept[string(d.Body)] {
				f.Errorf("message %s was acknowledged and came again", d.Body)
			}
		}
	},
	"a quick caller reads ahead, and gives that back when it slows down": func(f *fixture) {
		const messages, prefetch = 3000, 2
		f.sendMany(f.queue, messages, 0)
		r, err := f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Prefetch: prefetch, MayReadAhead: true})
		f.must(err)
		seen := map[string]bool{}
		ack := func(batch []transport.Delivery) {
			for _, d := range batch {
				if seen[string(d.Body)] || d.Count != 1 {
					f.Fatalf("message %s came again, as delivery %d", d.Body, d.Count)
				}
				seen[string(d.Body)] = true
				f.must(d.Lease.Ack(f.ctx))
			}
		}
		for largest := 0; largest <= 4*prefetch; {
			batch, err := r.Receive(f.ctx, 4*prefetch+1, time.Second)
			if f.must(err); len(seen) == messages {
				f.Fatal("the receiver never read ahead")
			}
			ack(batch)
			largest = len(batch)
		}
		f.eventually("waiting for the messages to be given back", func() bool {
			counts, err := f.tr.Count(f.ctx, f.queue)
			return err == nil && counts.Total == messages-len(seen)-prefetch
		})
		f.must(r.Close())
		ack(f.take(f.listen(500), messages-len(seen)))
	},
	"slow callers share a queue evenly": func(f *fixture) {
		const each, prefetch = 40, 2
		var receivers [3]transport.Receiver
		for i := range receivers {
			var err error
			receivers[i], err = f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Prefetch: prefetch, MayReadAhead: true})
			f.must(err)
		}
		f.sendMany(f.queue, len(receivers)*(each+prefetch), 0)
		for range each { // a receiver that took more than its share would leave another waiting here
			for _, r := range receivers {
				f.must(f.take(r, 1)[0].Lease.Ack(f.ctx))
			}
			time.Sleep(30 * time.Millisecond) // the handlers' work
		}
	},
	"the URL widens the prefetch": func(f *fixture) {
		f.tr = f.open(f.server.URL + "?prefetch=7")
		f.sendMany(f.queue, 10, 0)
		f.listen(2)
		f.awaitReady(3)
		for _, bad := range []string{"0", "-1", "65536", "many"} {
			_, err := rabbitmq.Open(f.ctx, f.server.URL+"?prefetch="+bad, transport.Settings{})
			f.wantError(err, "from 1 to 65535")
		}
	},
	"a message that a full queue refuses is not taken for sent": func(f *fixture) {
		_, err := f.plainClient().QueueDeclare(f.queue, true, false, false, false, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		f.must(err)
		f.send("fits", 0)
		f.wantError(f.trySend("one too many", 0), "full")
	},
	"a send that is never confirmed fails": func(f *fixture) {
		const onQueue = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)), sys:%s(amqqueue:get_pid(Q))`
		f.send("first", 0)
		f.eval(onQueue, f.queue, "suspend")
		f.wantError(f.trySend("unanswered", 0), "confirmed nothing")
		f.eval(onQueue, f.queue, "resume")
		f.send("next", 0)
	},
	"a message outlives 25 crashes": func(f *fixture) {
		f.send("survivor", 0)
		f.crash("survivor", 25)
	},
	"what was only read ahead keeps its count": func(f *fixture) {
		f.sendMany(f.queue, 20, 0)
		for range 3 {
			r := f.listen(20)
			f.awaitReady(0)
			f.must(r.Close())
			f.awaitReady(20)
		}
		for _, d := range f.take(f.listen(20), 20) {
			if d.Count != 1 {
				f.Fatalf("count %d, want 1", d.Count)
			}
		}
	},
	"acks just before a close take effect": func(f *fixture) {
		for range 5 {
			f.sendMany(f.queue, 500, 0)
			r := f.listen(500)
			for _, d := range f.take(r, 500) {
				if d.Count != 1 {
					f.Fatalf("message %s came again", d.Body)
				}
				f.must(d.Lease.Ack(f.ctx))
			}
			f.must(r.Close())
		}
		f.awaitHeld("/", f.queue, 0)
	},
	"a whole queue can be held and put back": func(f *fixture) {
		const n = 2000
		f.sendMany(f.queue, n, 0)
		r := f.listen(8)
		var requeueing sync.WaitGroup
		for _, d := range f.take(r, n) {
			requeueing.Go(func() {
				if err := d.Lease.Requeue(f.ctx, nil, 0); err != nil {
					f.Error(err)
				}
			})
		}
		requeueing.Wait()
		f.must(r.Close())
		f.awaitHeld("/", f.queue, n)
	},
	"deliveries stay valid when the window narrows": func(f *fixture) {
		f.sendMany(f.queue, 20, 0)
		r := f.listen(4)
		held := f.take(r, 20)
		for _, d := range held[:19] {
			f.must(d.Lease.Ack(f.ctx))
		}
		for range 2 { // the second comes late enough to cancel the extra consumer
			_, err := r.Receive(f.ctx, 1, 1100*time.Millisecond)
			f.must(err)
		}
		f.must(held[19].Lease.Ack(f.ctx))
		plain := f.plainClient()
		f.eventually("narrowing", func() bool {
			q, err := plain.QueueDeclarePassive(f.queue, true, false, false, false, nil)
			f.must(err)
			return q.Consumers == 1
		})
		f.awaitHeld("/", f.queue, 0)
	},
	"a receiver outlives the deletion of its queue": func(f *fixture) {
		r := f.listen(1)
		other := f.open(f.server.URL)
		for range 2 {
			f.must(other.Delete(f.ctx, f.queue))
			f.send("after", 0)
			f.must(f.expect(r, "after").Lease.Ack(f.ctx))
		}
	},
	"a plain client shares a queue": func(f *fixture) {
		plain := f.plainClient()
		_, err := plain.QueueDeclare(f.queue, true, false, false, false, amqp.Table{"x-max-priority": 3})
		f.must(err)
		f.must(plain.Publish("", f.queue, true, false, amqp.Publishing{
			Body: []byte(`{"a":1}`), ContentType: "application/json", CorrelationId: "c", Expiration: "600000",
			Headers: amqp.Table{"tenant": "t", "CC": []any{f.queue}},
		}))
		r := f.listen(1)
		f.must(f.expect(r, `{"a":1}`).Lease.Requeue(f.ctx, nil, time.Millisecond))
		f.must(r.Close())
		get := func() (d amqp.Delivery) {
			f.eventually("getting", func() (ok bool) {
				d, ok, err = plain.Get(f.queue, true)
				f.must(err)
				return ok
			})
			return d
		}
		if d := get(); string(d.Body) != `{"a":1}` || d.ContentType != "application/json" || d.CorrelationId != "c" || d.Headers["tenant"] != "t" || d.Headers["CC"] != nil {
			f.Fatalf("the copy is %+v", d)
		}
		f.send("bare", 0)
		if d := get(); string(d.Body) != "bare" || d.DeliveryMode != amqp.Persistent {
			f.Fatalf("got %+v", d)
		}
	},
	"huge headers do not close the connection": func(f *fixture) {
		r := f.listen(1)
		f.must(f.plainClient().Publish("", f.queue, true, false, amqp.Publishing{
			Body: []byte("big"), Headers: amqp.Table{"filler": strings.Repeat("x", 128<<10-150)},
		}))
		f.must(f.expect(r, "big").Lease.Requeue(f.ctx, nil, time.Second))
		f.must(f.expect(r, "big").Lease.Ack(f.ctx))
		envelope := `{"header":"` + strings.Repeat("x", 200<<10) + `"}`
		f.send(envelope, 0)
		f.expect(r, envelope)
	},
	"any name that the broker takes will do": func(f *fixture) {
		f.queue += ".Dead-letter #.* é"
		f.queue += strings.Repeat("x", 200-len(f.queue))
		f.send("later", 100*time.Millisecond)
		f.expect(f.listen(1), "later")
		f.queue += "x"
		f.wantError(f.trySend("", 0), "200")
	},
	"a temporary queue goes when unused": func(f *fixture) {
		r, err := f.tr.Listen(f.ctx, f.queue, transport.ListenOptions{Temporary: 3 * time.Second})
		f.must(err)
		f.send("reply", 0)
		f.expect(r, "reply")
		f.must(r.Close())
		f.eventually("expiring", func() bool { // unlike a count, a send is no use of the queue
			return errors.Is(f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue, MustExist: true}}), transport.ErrQueueNotFound)
		})
	},
	"modes choose the kind of queue": func(f *fixture) {
		base, plain := f.queue, f.plainClient()
		for mode, arguments := range map[string]amqp.Table{
			"persistent": {"x-queue-type": "quorum", "x-delivery-limit": int32(1<<31 - 1), "x-dead-letter-exchange": "",
				"x-dead-letter-routing-key": base + "persistent-poison", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"},
			"Transient": {"x-queue-type": "classic"},
			"temporary": {"x-queue-type": "classic", "x-expires": int64(1800000)},
		} {
			f.tr, f.queue = f.open(f.server.URL+"?mode="+mode), base+mode
			f.send("m", 0)
			arguments["x-consumer-timeout"] = (7 * 24 * time.Hour).Milliseconds()
			_, err := plain.QueueDeclare(f.queue, true, false, false, false, arguments)
			f.must(err) // the broker refuses other arguments than the queue has
			d, _, err := plain.Get(f.queue, true)
			f.must(err)
			if persistent := d.DeliveryMode == amqp.Persistent; string(d.Body) != "m" || persistent != (mode == "persistent") {
				f.Errorf("%s: got %+v", mode, d)
			}
		}
	},
	"a call ends with its context": func(f *fixture) {
		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		if _, err := rabbitmq.Open(ended, f.server.URL, transport.Settings{}); !errors.Is(err, context.Canceled) {
			f.Fatal(err)
		}
	},
}

var delayScenarios = map[string]func(*fixture){
	"no delay is early or waits behind a longer one": func(f *fixture) {
		r := f.listen(64)
		f.send("next month", f.tr.Limits().MaxDelay)
		f.send("next hour", time.Hour)
		const n = 40
		var msgs []transport.Message
		for i := range n {
			delay := time.Duration(1+(n-1-i)*53) * time.Millisecond
			msgs = append(msgs, transport.Message{Queue: f.queue, Body: []byte(delay.String()), Delay: delay})
		}
		start := time.Now()
		f.must(f.tr.Send(f.ctx, msgs))
		for range n {
			delay, err := time.ParseDuration(string(f.take(r, 1)[0].Body))
			f.must(err)
			if waited := time.Since(start); waited < delay {
				f.Errorf("a delay of %s ended after %s", delay, waited)
			}
		}
	},
	"the same delay can be taken again and again": func(f *fixture) {
		r := f.listen(1)
		f.send("again", 0)
		for count := 1; count <= 5; count++ {
			d := f.expect(r, "again")
			if d.Count != count {
				f.Fatalf("delivery %d has count %d", count, d.Count)
			}
			f.must(d.Lease.Requeue(f.ctx, nil, 190*time.Millisecond))
		}
	},
	"messages for a deleted queue are kept and hold up no others": func(f *fixture) {
		f.tr = f.open(f.newVhost())
		f.send("declares the levels", 2*time.Second)
		f.sendMany("doomed", 100, 4*time.Second)
		f.must(f.tr.Delete(f.ctx, "doomed"))
		f.awaitHeld(f.queue, "sagabus.delay.v1.unbound", 100)
		r := f.listen(2)
		f.expect(r, "declares the levels")
		f.send("unhindered", 1900*time.Millisecond)
		f.expect(r, "unhindered")
	},
	// A starting broker runs its queues before it has its exchanges back.
	"a message that falls due while an exchange is missing arrives later": func(f *fixture) {
		url := f.newVhost()
		f.tr = f.open(url)
		r := f.listen(1)
		f.send("declares the lowest level", time.Millisecond)
		f.must(f.expect(r, "declares the lowest level").Lease.Ack(f.ctx))

		plain := f.plainClientOf(url)
		f.must(plain.ExchangeDelete("sagabus.delay.v1.due", false, false))
		f.must(plain.Publish("sagabus.delay.v1.06", f.queue, false, false, amqp.Publishing{Headers: amqp.Table{"sagabus-wait-6": true}, Body: []byte("held")}))
		f.eventually("the broker missing the exchange", func() bool {
			return strings.Contains(f.server.Output(), "'sagabus.delay.v1.due' in vhost '"+f.queue+"' does not exist")
		})
		f.open(url + "?delays=prepare")
		f.expect(r, "held")
	},
	"a delayed message finds a queue that was made anew": func(f *fixture) {
		f.send("declares the levels", 4*time.Second)
		f.must(f.tr.Delete(f.ctx, f.queue))
		f.expect(f.listen(1), "declares the levels")
	},
}

var accountScenarios = map[string]func(*fixture){
	"an account that may not declare uses what is there": func(f *fixture) {
		admin := f.newVhost()
		f.eval(`ok = rabbit_auth_backend_internal:add_user(<<%[1]q>>, <<"pw">>, <<"test">>),
			ok = rabbit_auth_backend_internal:set_permissions(<<%[1]q>>, <<%[1]q>>, <<"^$">>, <<"^(amq.default|sagabus.*)$">>, <<%[1]q>>, <<"test">>)`, f.queue)
		limited := strings.Replace(admin, "guest:guest", f.queue+":pw", 1)
		f.tr = f.open(limited)
		f.wantError(f.trySend("m", 0), "configure permission")
		f.tr = f.open(limited + "?mode=open-only")
		if err := f.trySend("m", 0); !errors.Is(err, transport.ErrQueueNotFound) {
			f.Fatal(err)
		}
		f.must(f.open(admin).Send(f.ctx, []transport.Message{{Queue: f.queue, Body: []byte("m")}}))
		r := f.listen(1)
		d := f.expect(r, "m")
		f.wantError(d.Lease.Requeue(f.ctx, nil, time.Minute), "delays=prepare")
		f.open(admin + "?delays=prepare")
		f.must(d.Lease.Requeue(f.ctx, nil, 200*time.Millisecond))
		f.expect(r, "m")
		f.send("next month", f.tr.Limits().MaxDelay)
	},
	"NoCreate creates nothing": func(f *fixture) {
		tr, err := rabbitmq.Open(f.ctx, f.server.URL, transport.Settings{NoCreate: true})
		f.must(err)
		defer tr.Close()
		_, listening := tr.Listen(f.ctx, f.queue, transport.ListenOptions{})
		sending := tr.Send(f.ctx, []transport.Message{{Queue: f.queue}})
		_, counting := f.tr.Count(f.ctx, f.queue)
		for _, err := range []error{listening, sending, counting} {
			if !errors.Is(err, transport.ErrQueueNotFound) {
				f.Error(err)
			}
		}
	},
	"a bad URL gets a reason and keeps its password": func(f *fixture) {
		at := "@" + f.server.Addr
		for url, reason := range map[string]string{
			"amqp://guest:s3cret" + at:                    "not allowed",
			"amqp://guest:s3cret%zz" + at:                 "percent-encoded",
			"amqp://guest:1/s3cret" + at:                  "percent-encoded",
			"amqp://guest:1?s3cret" + at:                  "percent-encoded",
			"amqp://guest:1#s3cret" + at:                  "percent-encoded",
			"amqp://guest:s3cret x" + at:                  "percent-encoded",
			"amqp://guest:s3cret" + at + "?mode=durable":  "persistent, transient",
			"amqp://guest:s3cret" + at + "?mod=transient": `"mod"`,
			"amqp://guest:s3cret" + at + "?heartbeat=x":   "whole numbers",
		} {
			_, err := rabbitmq.Open(f.ctx, url, transport.Settings{})
			if f.wantError(err, reason); strings.Contains(err.Error(), "s3cret") {
				f.Errorf("the password is in %q", err)
			}
		}
		f.open(` "AMQP://guest:guest` + at + `?Heartbeat=5"` + "\r\n")
	},
}
