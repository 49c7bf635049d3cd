package transporttest

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/transport"
)

var backlogChecks = map[string]func(*fixture){
	"a survey tells due, scheduled and leased messages apart": func(f *fixture) {
		surveyor, ok := f.tr.(transport.Surveyor)
		if !ok {
			f.Skip("not a Surveyor")
		}
		if _, err := surveyor.Survey(f.ctx, f.queue); !errors.Is(err, transport.ErrQueueNotFound) {
			f.Errorf("got %v, want ErrQueueNotFound", err)
		}
		began := time.Now()
		f.send(f.queue, "held")
		f.listenWith(f.queue, transport.ListenOptions{Lease: longLease, Prefetch: 1}).take(1)
		f.send(f.queue, "a", "b", "c")
		f.sendDelayed("later", "later")
		for {
			b, err := surveyor.Survey(f.ctx, f.queue)
			f.must(err)
			isDueRight := b.Due < 0 || b.Due == 3 || b.Leased < 0 && b.Due == 4
			if isDueRight && (b.Scheduled < 0 || b.Scheduled == 2) && (b.Leased < 0 || b.Leased == 1) && b.OldestDue != 0 && b.OldestDue < time.Since(began)+time.Second {
				return
			}
			select {
			case <-time.After(glance):
			case <-f.ctx.Done():
				f.Fatalf("the survey stays at %+v", b)
			}
		}
	},

	"delayed messages can be read and taken early, once": func(f *fixture) {
		reader, ok := f.tr.(transport.DelayReader)
		if !ok {
			f.Skip("not a DelayReader")
		}
		for d, err := range reader.Delayed(f.ctx, f.queue) {
			f.Fatalf("a missing queue gave %q, %v", d.Body, err)
		}
		f.send(f.queue, "held", "held")
		held := f.listen(f.queue).take(2)
		f.must(held[0].Lease.Requeue(f.ctx, []byte("requeued"), 10*time.Minute))
		f.send(f.queue, "due")
		var want, got []string
		for i := range 150 {
			want = append(want, strconv.Itoa(i))
		}
		f.sendDelayed(want...)
		for d, err := range reader.Delayed(f.ctx, f.queue) {
			f.must(err)
			if got = append(got, string(d.Body)); len(got)%2 == 0 {
				continue
			}
			lease, err := d.Take(f.ctx, longLease)
			f.must(err)
			if _, err := d.Take(f.ctx, longLease); !errors.Is(err, transport.ErrLeaseLost) {
				f.Errorf("taking it again: got %v, want ErrLeaseLost", err)
			}
			f.must(lease.Ack(f.ctx))
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(append(want, "requeued")))) {
			f.Errorf("got %v", got)
		}
		left := 0
		for _, err := range reader.Delayed(f.ctx, f.queue) {
			f.must(err)
			left++
		}
		if left != len(got)/2 {
			f.Errorf("%d are left, want %d", left, len(got)/2)
		}
		f.must(held[1].Lease.Ack(f.ctx))
	},
}

func (f *fixture) sendDelayed(bodies ...string) {
	f.Helper()
	msgs := make([]transport.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = transport.Message{Queue: f.queue, Body: []byte(body), Delay: 10 * time.Minute}
	}
	f.must(f.tr.Send(f.ctx, msgs))
}
