package servicebus_test

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"golang.org/x/sync/errgroup"

	server "github.com/sagabus/sagabus/test/testserver/servicebus"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/servicebus"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	s := server.Start(t)
	transporttest.Run(t, func(t *testing.T) transport.Transport {
		tr, err := servicebus.Open(t.Context(), s.URL, transport.Settings{})
		if err != nil {
			t.Fatal(err)
		}
		return tr
	}, transporttest.Options{ShortestLease: 5 * time.Second})
}

func TestPeer(t *testing.T) {
	t.Parallel()
	s := server.StartPeer(t)
	all := maps.Clone(scenarios)
	maps.Copy(all, quirkScenarios)
	for name, scenario := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			f := &fixture{T: t, ctx: ctx, server: s, queue: "q" + strings.ToLower(rand.Text())}
			f.tr = f.open(s.URL, transport.Settings{})
			scenario(f)
		})
	}
}

var scenarios = map[string]func(*fixture){
	// A link that was opened twice shows in the check for leaked goroutines.
	"a receiver's first acknowledgements may all come at once": func(f *fixture) {
		const together = 16
		for range 25 {
			f.must(f.tr.Send(f.ctx, slices.Repeat([]transport.Message{{Queue: f.queue, Body: []byte("m")}}, together)))
			r, start := f.listen(f.queue), make(chan struct{})
			var acking errgroup.Group
			for range together {
				d := f.expect(r, "m")
				acking.Go(func() error {
					<-start
					return d.Lease.Ack(f.ctx)
				})
			}
			close(start)
			f.must(errors.Join(acking.Wait(), r.Close()))
		}
	},
	"dead letters show in the poison queue": func(f *fixture) {
		f.declare(admin.QueueProperties{MaxDeliveryCount: new(int32(1))})
		poison := f.queue + "-poison"
		f.send(f.queue, "unlucky")
		r := f.listen(f.queue)
		f.expect(r, "unlucky")
		f.must(r.Close())

		counts, err := f.tr.Count(f.ctx, poison)
		own, _ := f.tr.Count(f.ctx, f.queue)
		names, _ := f.tr.(transport.Lister).Queues(f.ctx, f.queue)
		peeked, _ := f.tr.(transport.Peeker).Peek(f.ctx, poison, 10)
		if err != nil || counts.Total != 1 || own.Total != 0 || !slices.Contains(names, poison) || len(peeked) != 1 || peeked[0].DeadLettered == "" {
			f.Fatalf("counts %v and %v (%v), names %v, peeked %v", counts, own, err, names, peeked)
		}
		r, err = f.tr.Listen(f.ctx, poison, transport.ListenOptions{MustExist: true})
		f.must(err)
		f.must(f.expect(r, "unlucky").Lease.Requeue(f.ctx, nil, 0))
		f.must(f.expect(r, "unlucky").Lease.Requeue(f.ctx, []byte("edited"), 0))
		d := f.expect(r, "edited")
		if !strings.HasPrefix(d.DeadLettered, "MaxDeliveryCountExceeded") {
			f.Errorf("the reason is %q", d.DeadLettered)
		}
		f.must(d.Lease.Ack(f.ctx))
		f.send(poison, "ours")
		if d := f.expect(r, "ours"); d.DeadLettered != "" {
			f.Errorf("the reason is %q", d.DeadLettered)
		}
	},
	"a message outlives 12 crashes": func(f *fixture) {
		f.send(f.queue, "survivor")
		for range 12 {
			r := f.listen(f.queue)
			f.expect(r, "survivor")
			f.must(r.Close())
		}
	},
	"retries survive duplicate detection and the default delivery limit": func(f *fixture) {
		f.declare(admin.QueueProperties{RequiresDuplicateDetection: new(true)})
		f.send(f.queue, "retry")
		r := f.listen(f.queue)
		for count := 1; count <= 15; count++ {
			d := f.expect(r, "retry")
			if d.Count != count {
				f.Fatalf("delivery %d has count %d", count, d.Count)
			}
			f.must(d.Lease.Requeue(f.ctx, nil, 0))
		}
	},
	"an expired message goes to poison, and a foreign body is kept": func(f *fixture) {
		r := f.listen(f.queue)
		sender := f.plainSender()
		f.must(sender.SendMessage(f.ctx, &azservicebus.Message{Body: []byte("brief"), TimeToLive: new(time.Millisecond)}, nil))
		time.Sleep(10 * time.Millisecond) // its life
		f.must(sender.SendAMQPAnnotatedMessage(f.ctx, &azservicebus.AMQPAnnotatedMessage{Body: azservicebus.AMQPAnnotatedMessageBody{Value: "text"}}, nil))
		f.expect(r, "text")
		if d := f.expect(f.listen(f.queue+"-poison"), "brief"); !strings.HasPrefix(d.DeadLettered, "TTLExpired") {
			f.Errorf("the reason is %q", d.DeadLettered)
		}
	},
	"an Entra client over TLS outlives its connection": func(f *fixture) {
		proxy := f.tlsProxy()
		f.tr = f.open("sb://"+proxy.addr, transport.Settings{Credential: staticToken(f.server.Key), TLS: proxy.trust})
		f.send(f.queue, "m")
		r := f.listen(f.queue)
		old := f.expect(r, "m")
		proxy.cut()
		fresh := f.expect(r, "m")
		if err := old.Lease.Ack(f.ctx); !errors.Is(err, transport.ErrLeaseLost) {
			f.Errorf("got %v, want ErrLeaseLost", err)
		}
		f.must(fresh.Lease.Ack(f.ctx))
		f.send(f.queue, "after")
		f.expect(r, "after")
	},
	"a queue that another client is still creating is waited for": func(f *fixture) {
		proxy := f.tlsProxy()
		f.tr = f.open("sb://"+proxy.addr, transport.Settings{Credential: staticToken(f.server.Key), TLS: proxy.trust})
		proxy.conflicts.Store(2)
		f.send(f.queue, "m")
		f.expect(f.listen(f.queue), "m")
		proxy.conflicts.Store(2)
		f.listen(f.queue + "-2")

		proxy.conflicts.Store(1000)
		err := f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue + "-3"}})
		if f.wantError(err, "try again"); errors.Is(err, transport.ErrQueueNotFound) {
			f.Errorf("%v passes for final", err)
		}
	},
	"another program's body over our limit can be put back": func(f *fixture) {
		r := f.listen(f.queue)
		body := strings.Repeat("x", f.tr.Limits().MaxBytes+1)
		f.must(f.plainSender().SendMessage(f.ctx, &azservicebus.Message{Body: []byte(body)}, nil))
		f.must(f.expect(r, body).Lease.Requeue(f.ctx, nil, time.Millisecond))
		f.expect(r, body)
	},
	"a receiver outlives the deletion of its queue": func(f *fixture) {
		r := f.listen(f.queue)
		f.must(f.tr.Delete(f.ctx, f.queue))
		f.send(f.queue, "after")
		f.expect(r, "after")
	},
	"a key without the Manage right uses what is there": func(f *fixture) {
		messages := []transport.Message{{Queue: f.queue, Body: []byte("m")}}
		limited := f.open(strings.Replace(f.server.URL, "=manage", "=send-listen", 1), transport.Settings{})
		for _, tr := range []transport.Transport{limited, f.open(f.server.URL, transport.Settings{NoCreate: true})} {
			if err := tr.Send(f.ctx, messages); !errors.Is(err, transport.ErrQueueNotFound) {
				f.Error(err)
			}
		}
		f.declare(admin.QueueProperties{})
		f.tr = limited
		f.send(f.queue, "m")
		f.must(f.expect(f.listen(f.queue), "m").Lease.Ack(f.ctx))
		_, err := limited.Count(f.ctx, f.queue)
		f.wantError(err, "Manage right")
	},
	"a whole poison queue can be held and put back": func(f *fixture) {
		const n = 1500
		poison := f.queue + "-poison"
		f.must(f.tr.Send(f.ctx, slices.Repeat([]transport.Message{{Queue: poison, Body: []byte("m")}}, n)))
		r := f.listen(poison)
		var held []transport.Delivery
		for len(held) < n {
			more, err := r.Receive(f.ctx, 100, time.Second)
			f.must(err)
			held = append(held, more...)
		}
		for _, d := range held {
			f.must(d.Lease.Requeue(f.ctx, nil, 0))
		}
		if counts, err := f.tr.Count(f.ctx, poison); err != nil || counts.Total != n {
			f.Fatal(counts, err)
		}
	},
	"names keep to the service's rules": func(f *fixture) {
		f.send(f.queue+".dead-letter", "m")
		f.expect(f.listen(f.queue+".dead-letter"), "m")
		for _, name := range []string{"", "a/../b", "a?b", "a/$DeadLetterQueue", strings.Repeat("a", 261)} {
			f.wantError(f.tr.Delete(f.ctx, name), "a name is")
		}
	},
	"a connection string may be untidy, and keeps its key": func(f *fixture) {
		f.tr = f.open(` "`+strings.NewReplacer(";", " ;; ", "Endpoint", "endpoint").Replace(f.server.URL)+"\"\r\n", transport.Settings{})
		f.send(f.queue, "m")
		good := strings.Replace(f.server.URL, f.server.Key, "s3cret", 1)
		for url, reason := range map[string]string{
			good:                       "unauthorized",
			good + ";EntityPath=q":     "EntityPath",
			good + ";s3cret":           "Name=value",
			good + "s3cret":            "true or false",
			good + ";SharedAccessKey=": "needs SharedAccessKeyName",
		} {
			tr, err := servicebus.Open(f.ctx, url, transport.Settings{})
			if err == nil {
				err = errors.Join(tr.Send(f.ctx, []transport.Message{{Queue: f.queue}}), tr.Close())
			}
			if f.wantError(err, reason); strings.Contains(err.Error(), "s3cret") {
				f.Errorf("the key is in %q", err)
			}
		}
	},
}
