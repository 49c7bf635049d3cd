package transporttest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// RunJoiner checks a [transport.Joiner] as [Run] checks a transport. Every call of
// open must reach the same database; RunJoiner closes what it returns.
func RunJoiner(t *testing.T, open func(t *testing.T) (transport.Transport, persistence.Store)) {
	t.Run("joiner", func(t *testing.T) {
		for name, check := range jointChecks {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				f := &jointFixture{fixture: &fixture{T: t, Options: Options{ShortestLease: time.Second}, ctx: ctx}}
				f.tr, f.store = open(t)
				t.Cleanup(func() { f.must(errors.Join(f.tr.Close(), f.store.Close())) })
				var isJoiner bool
				if f.joiner, isJoiner = f.tr.(transport.Joiner); !isJoiner || !f.joiner.Joins(f.store) {
					t.Fatal("the transport does not join the store")
				}
				f.queue = f.named("q" + strings.ToLower(rand.Text()[:16]))
				f.out = f.named(f.queue + "-out")
				f.part = persistence.Partition{Table: f.queue, Name: "part"}
				check(f)
			})
		}
	})
}

// jointFixture takes messages from its queue and sends to out.
type jointFixture struct {
	*fixture
	joiner transport.Joiner
	store  persistence.Store
	part   persistence.Partition
	out    string
}

// step inserts rows, sends one body and acknowledges deliveries.
func (f *jointFixture) step(keys []string, body string, acks ...transport.Delivery) error {
	j := transport.Joint{Partition: f.part, Messages: []transport.Message{{Queue: f.out, Body: []byte(body)}}}
	for _, key := range keys {
		j.Ops = append(j.Ops, persistence.Op{Action: persistence.Insert, Key: key, Value: []byte(body)})
	}
	for _, d := range acks {
		j.Acks = append(j.Acks, d.Lease)
	}
	return f.commit(j)
}

// commit also checks the versions of a joint that lands.
func (f *jointFixture) commit(j transport.Joint) error {
	versions, err := f.joiner.Commit(f.ctx, f.store, j)
	if err != nil {
		return err
	}
	for i, op := range j.Ops {
		if row, err := f.store.Get(f.ctx, f.part, op.Key); err != nil || len(versions) != len(j.Ops) || versions[i] != row.Version {
			f.Errorf("the commit gave the versions %q, and the row %s has %q, %v", versions, op.Key, row.Version, err)
		}
	}
	return nil
}

// expectRow takes an empty value for a missing row.
func (f *jointFixture) expectRow(key, value string) {
	f.Helper()
	row, err := f.store.Get(f.ctx, f.part, key)
	if string(row.Value) != value || err != nil && !errors.Is(err, persistence.ErrNotFound) {
		f.Fatalf("the row %s holds %q, %v; want %q", key, row.Value, err, value)
	}
}

var jointChecks = map[string]func(*jointFixture){
	"rows, sends and acknowledgements land together": func(f *jointFixture) {
		f.send(f.queue, "1", "2", "3")
		got := f.listen(f.queue).take(3)
		f.must(f.step([]string{"a", "b"}, "sent", got[:2]...))
		f.expectRow("a", "sent")
		f.expectRow("b", "sent")
		f.listen(f.out).expect("sent")
		f.awaitTotal(f.queue, 1)
		f.must(got[2].Lease.Ack(f.ctx))
	},

	"a conflict leaves everything as it was": func(f *jointFixture) {
		f.must(f.step([]string{"taken"}, "first"))
		f.send(f.queue, "held")
		d := f.listen(f.queue).expect("held")
		err := f.step([]string{"free", "taken"}, "second", d)
		if conflict, is := errors.AsType[*persistence.ConflictError](err); !is || conflict.Index != 1 {
			f.Fatalf("got %v, want a conflict at operation 1", err)
		}
		f.expectRow("free", "")
		f.expectRow("taken", "first")
		f.awaitTotal(f.out, 1)
		f.must(d.Lease.Ack(f.ctx))
	},

	"a lost lease removes nothing, and the rest lands": func(f *jointFixture) {
		f.send(f.queue, "contested")
		stale := f.listenBriefly().expect("contested")
		fresh := f.listen(f.queue).expect("contested")
		f.must(f.step([]string{"a"}, "sent", stale))
		f.expectRow("a", "sent")
		f.awaitTotal(f.out, 1)
		f.must(fresh.Lease.Ack(f.ctx))
	},

	"a delay is kept, and a joint may have no message": func(f *jointFixture) {
		put := []persistence.Op{{Action: persistence.Put, Key: "a"}}
		later := []transport.Message{{Queue: f.out, Delay: 10 * time.Minute}}
		f.must(f.commit(transport.Joint{Partition: f.part, Ops: put, Messages: later}))
		f.listen(f.out).expectNone(0)
		f.awaitTotal(f.out, 1)
		f.send(f.queue, "last")
		acks := []transport.Lease{f.listen(f.queue).expect("last").Lease}
		f.must(f.commit(transport.Joint{Partition: f.part, Ops: put, Acks: acks}))
		f.awaitTotal(f.queue, 0)
	},

	"of racing joints, only those that win send and acknowledge": func(f *jointFixture) {
		const racers, rows = 32, 8
		f.send(f.queue, make([]string, racers)...)
		var running sync.WaitGroup
		var winners atomic.Int32
		for i, d := range f.listen(f.queue).take(racers) {
			running.Go(func() {
				err := f.step([]string{fmt.Sprint("own", i), fmt.Sprint("shared", i%rows)}, "sent", d)
				if _, isConflict := errors.AsType[*persistence.ConflictError](err); err == nil {
					winners.Add(1)
				} else if !isConflict {
					f.Error(err)
				}
			})
		}
		running.Wait()
		own, err := f.store.List(f.ctx, f.part, "own", "own~", racers)
		if err != nil || len(own) != rows || winners.Load() != rows {
			f.Fatalf("%d joints won and %d left a row, %v; want %d", winners.Load(), len(own), err, rows)
		}
		f.awaitTotal(f.out, rows)
		f.awaitTotal(f.queue, racers-rows)
	},

	"another store is not joined": func(f *jointFixture) {
		if f.joiner.Joins(struct{ persistence.Store }{}) {
			f.Error("the transport joins a store that it does not know")
		}
	},
}
