package rabbitmq_test

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

func (f *fixture) limitDeliveries(limit int) {
	f.eval(`ok = rabbit_policy:set(<<"/">>, <<%[1]q>>, <<"^%[1]s$">>, [{<<"delivery-limit">>, %[2]d}], 0, <<"queues">>, <<"test">>)`, f.queue, limit)
}

// declareAsReleased makes the queue as the first release did.
func (f *fixture) declareAsReleased() {
	_, err := f.plainClient().QueueDeclare(f.queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(1<<31 - 1)})
	f.must(err)
}

// crash has the message in the queue delivered and never settled, n times over.
func (f *fixture) crash(body string, n int) {
	f.Helper()
	for count := 1; count <= n; count++ {
		r := f.listen(1)
		if d := f.expect(r, body); d.Count != count {
			f.Fatalf("delivery %d has count %d", count, d.Count)
		}
		f.must(r.Close())
	}
}

func (f *fixture) warnings() string {
	f.Helper()
	warnings, err := f.tr.(drivers.QueueAdviser).QueueWarnings(f.ctx, f.queue)
	f.must(err)
	return strings.Join(warnings, "\n")
}

var limitScenarios = map[string]func(*fixture){
	"a message outlives a policy's delivery limit in a queue of the first release": func(f *fixture) {
		f.limitDeliveries(2)
		f.declareAsReleased()
		f.send("survivor", 0)
		f.crash("survivor", 8)
	},
	"what the broker gives up on reaches the poison queue with its reason": func(f *fixture) {
		f.limitDeliveries(1)
		f.send("unlucky", 0)
		f.crash("unlucky", 2)
		r, err := f.tr.Listen(f.ctx, f.queue+"-poison", transport.ListenOptions{MustExist: true})
		f.must(err)
		for range 2 {
			d := f.expect(r, "unlucky")
			if !strings.Contains(d.DeadLettered, "delivery_limit") {
				f.Errorf("the reason is %q", d.DeadLettered)
			}
			f.must(d.Lease.Requeue(f.ctx, nil, 0))
		}
	},
	"a classic queue counts every crash": func(f *fixture) {
		f.tr = f.open(f.server.URL + "?mode=transient")
		f.send("killer", 0)
		f.crash("killer", 4)
	},
	"only a queue with no dead-letter exchange gets a warning": func(f *fixture) {
		missing := f.warnings()
		f.send("m", 0)
		if ours := f.warnings(); missing+ours != "" {
			f.Errorf("got %q and %q", missing, ours)
		}
		f.queue += "-old"
		f.declareAsReleased()
		if got := f.warnings(); !strings.Contains(got, "declared without a dead-letter exchange") || !strings.Contains(got, "delivery-limit") {
			f.Errorf("got %q", got)
		}
	},
}
