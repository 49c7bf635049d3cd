package servicebus_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/sagabus/sagabus/transport"
)

// fill declares a queue of 1 MiB, which only the stand-in allows, and leaves no room in
// it. It returns n deliveries. The rest of the content is hidden for an hour.
func (f *fixture) fill(lock string, n int) (r transport.Receiver, held []transport.Delivery) {
	f.Helper()
	f.declare(admin.QueueProperties{MaxSizeInMegabytes: new(int32(1)), LockDuration: &lock})
	body := strings.Repeat("x", 128<<10)
	f.must(f.tr.Send(f.ctx, slices.Concat(
		slices.Repeat([]transport.Message{{Queue: f.queue, Body: []byte(body)}}, n),
		slices.Repeat([]transport.Message{{Queue: f.queue, Body: []byte(body), Delay: time.Hour}}, 8-n))))
	f.wantError(f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue, Body: []byte("m")}}), "raise its maximum size")
	for r = f.listen(f.queue); len(held) < n; {
		held = append(held, f.expect(r, body))
	}
	return r, held
}

var quirkScenarios = map[string]func(*fixture){
	"a dead-letter queue that forwards leaves the poison queue readable": func(f *fixture) {
		poison := f.queue + "-poison"
		f.send(poison, "ours")
		f.declare(admin.QueueProperties{MaxDeliveryCount: new(int32(1)), ForwardDeadLetteredMessagesTo: new("sb://" + f.server.Addr + "/" + poison)})
		f.send(f.queue, "unlucky")
		r := f.listen(f.queue)
		f.expect(r, "unlucky")
		f.must(r.Close())
		if peeked, err := f.tr.(transport.Peeker).Peek(f.ctx, poison, 10); err != nil || len(peeked) != 2 {
			f.Fatalf("peeked %v, %v", peeked, err)
		}
		r = f.listen(poison)
		f.expect(r, "ours")
		if d := f.expect(r, "unlucky"); !strings.HasPrefix(d.DeadLettered, "MaxDeliveryCountExceeded") {
			f.Errorf("the reason is %q", d.DeadLettered)
		}
	},
	"a copy keeps the time at which its original was sent": func(f *fixture) {
		f.send(f.queue, "m")
		r := f.listen(f.queue)
		first := f.expect(r, "m")
		f.must(first.Lease.Requeue(f.ctx, nil, 10*time.Millisecond))
		if again := f.expect(r, "m"); !again.EnqueuedAt.Equal(first.EnqueuedAt) {
			f.Errorf("sent at %v, and then at %v", first.EnqueuedAt, again.EnqueuedAt)
		}
	},
	"a new queue holds 5 GiB": func(f *fixture) {
		f.send(f.queue, "m")
		found, err := f.manager().GetQueue(f.ctx, f.queue, nil)
		if f.must(err); *found.MaxSizeInMegabytes != 5120 {
			f.Errorf("it holds %d MiB", *found.MaxSizeInMegabytes)
		}
	},
	"a retry in a full queue keeps its body, count and delay, past the end of a lock": func(f *fixture) {
		r, held := f.fill("PT10S", 1)
		const delay = 11 * time.Second
		began := time.Now()
		f.must(held[0].Lease.Requeue(f.ctx, []byte("retry"), delay))
		if err := held[0].Lease.Ack(f.ctx); !errors.Is(err, transport.ErrLeaseLost) {
			f.Errorf("the old lease gave %v", err)
		}
		d := f.expect(r, "retry")
		if d.Count != 2 || time.Since(began) < delay {
			f.Errorf("delivery %d came after %s", d.Count, time.Since(began))
		}
		f.must(d.Lease.Requeue(f.ctx, nil, 0))
		if d = f.expect(r, "retry"); d.Count != 3 {
			f.Errorf("the third delivery has count %d", d.Count)
		}
		f.must(d.Lease.Ack(f.ctx))
		if counts, err := f.tr.Count(f.ctx, f.queue); err != nil || counts.Total != 7 {
			f.Error(counts, err)
		}
	},
	"a retry goes back into a full queue once there is room": func(f *fixture) {
		_, held := f.fill("PT1M", 2)
		f.must(held[0].Lease.Requeue(f.ctx, []byte("retry"), 0))
		f.must(held[1].Lease.Ack(f.ctx))
		if d := f.expect(f.listen(f.queue), "retry"); d.Count != 2 {
			f.Errorf("the count is %d", d.Count)
		}
	},
	"a settlement that a busy broker refuses is repeated while the lock lasts": func(f *fixture) {
		f.declare(admin.QueueProperties{LockDuration: new("PT10S")})
		f.must(f.plainSender().SendMessage(f.ctx, &azservicebus.Message{Body: []byte("m"), ApplicationProperties: map[string]any{"BusySettlements": 2}}, nil))
		f.must(f.expect(f.listen(f.queue), "m").Lease.Ack(f.ctx))
	},
	"a receiver with another lease leaves the locks of others alone": func(f *fixture) {
		f.send(f.queue, "m")
		d := f.expect(f.listen(f.queue), "m")
		_, err := f.open(f.server.URL, transport.Settings{}).Listen(f.ctx, f.queue, transport.ListenOptions{Lease: 10 * time.Second})
		f.must(errors.Join(err, d.Lease.Ack(f.ctx)))
	},
	"a Premium message that fits no batch can be put back": func(f *fixture) {
		f.declare(admin.QueueProperties{MaxMessageSizeInKilobytes: new(int64(2 << 10))})
		r, body := f.listen(f.queue), strings.Repeat("x", 1500<<10)
		f.must(f.plainSender().SendMessage(f.ctx, &azservicebus.Message{Body: []byte(body)}, nil))
		f.must(f.expect(r, body).Lease.Requeue(f.ctx, nil, time.Millisecond))
		f.expect(r, body)
	},
	"a delayed message does not delay those sent with it": func(f *fixture) {
		f.must(f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue, Body: []byte("later"), Delay: time.Hour}, {Queue: f.queue, Body: []byte("now")}}))
		f.expect(f.listen(f.queue), "now")
	},
}
