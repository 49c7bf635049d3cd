package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaLinked takes the notes "alias NAME" and "join NAME".
var sagaLinked sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
	switch verb, name, _ := strings.Cut(note, " "); verb {
	case "alias":
		return s.AddAlias(name)
	case "join":
		return s.JoinGroup(name)
	}
	return nil
}

func sagaByAlias(act sagaAct) sagaDefine[sagaData] {
	return act.and(func(d *sagaSteps) { saga.OnAlias(d, sagaFoundBy, act.found) })
}

func sagaByGroup(act sagaAct) sagaDefine[sagaData] {
	return act.and(func(d *sagaSteps) { saga.OnGroup(d, sagaFoundBy, act.found) })
}

var _ = scenarios(
	rig.Scenario{Name: "a message finds its saga by an alias, even one learned after it came", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaByAlias(sagaLinked))
		r.Start(c)
		r.Send(sagaFound{"TRACK/1", "scanned"}, "orders")
		sagaInvoke(r, c, sagaStart{"k", "start"}, sagaStart{"other", "alias TRACK/2"}, sagaNext{"k", "alias TRACK/1"})
		sagaLogIs(r, "k", "start", "alias TRACK/1", "scanned")
		sagaLogIs(r, "other", "alias TRACK/2")

		sagaInvoke(r, c, sagaNext{"k", "end"}, sagaStart{"k", "again"})
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaFound{"TRACK/1", "late"})), "has ended", "saga.OnMissing")
		sagaLogIs(r, "k", "again")
	}},

	rig.Scenario{Name: "an alias of two running sagas is an error, and an unknown one reaches the hook", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaLinked.and(func(d *sagaSteps) {
			saga.OnAlias(d, sagaFoundBy, sagaLinked.found)
			saga.OnMissing(d, func(_ context.Context, b *bus.Bus, _ sagaFound, why saga.Absence) error {
				return b.Send(sagaOut{string(why)}, "out")
			})
		}))
		sagaInvoke(r, c, sagaStart{"a", "alias x"}, sagaStart{"b", "alias x"}, sagaFound{"unknown", ""})
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaFound{"x", "found"})), "several running instances")
		sagaSentAre(r, "not started")
	}},

	rig.Scenario{Name: "a redelivery reaches the same saga though its alias has moved on", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaByAlias(sagaLinked))
		sagaInvoke(r, c, sagaStart{"first", "alias x"})
		sagaStrandCopy(r, sagaByAlias(sagaEcho), sagaFound{"x", "end"})()
		sagaInvoke(r, c, sagaStart{"second", "alias x"})
		r.Start(c)
		sagaSentAre(r, "alias x end")
		sagaLogIs(r, "second", "alias x")
	}},

	rig.Scenario{Name: "a lookup sees the headers, so two tenants' keys stay apart", Run: func(r *rig.Rig) {
		tenantKey := func(meta bus.Metadata, key string) (string, error) { return meta.Headers["Tenant"] + "/" + key, nil }
		r.Start(sagaService(r, sagaDefine[sagaData](func(d *sagaSteps) {
			saga.StartedByLookup(d, func(_ context.Context, meta bus.Metadata, m sagaStart) (string, error) { return tenantKey(meta, m.Key) },
				func(ctx context.Context, s *sagaInstance, m sagaStart) error { return sagaQuiet.step(ctx, s, m.Note) })
			saga.OnLookup(d, func(_ context.Context, meta bus.Metadata, m sagaFound) (string, error) { return tenantKey(meta, m.By) }, sagaQuiet.found)
		})))
		for _, tenant := range []string{"acme", "globex"} {
			r.Send(sagaStart{"INV-1", "start"}, "orders", bus.WithHeader("Tenant", tenant))
			sagaLogIs(r, tenant+"/INV-1", "start")
			r.Send(sagaFound{"INV-1", tenant}, "orders", bus.WithHeader("Tenant", tenant))
			sagaLogIs(r, tenant+"/INV-1", "start", tenant)
		}
	}},

	rig.Scenario{Name: "a lookup that fails is retried, and its first answer holds", Run: func(r *rig.Rig) {
		var calls rig.List[bool]
		c := sagaService(r, sagaQuiet.and(func(d *sagaSteps) {
			saga.OnLookup(d, func(context.Context, bus.Metadata, sagaFound) (string, error) {
				if n := calls.Add(true); n > 1 {
					return strconv.Itoa(n), nil
				}
				return "", errors.New("the database is down")
			}, sagaQuiet.found)
		}))
		sagaInvoke(r, c, sagaStart{"2", "start"}, sagaStart{"3", "start"})
		r.Start(c)
		for i := range 2 {
			r.Send(sagaFound{Note: "found"}, "orders", bus.WithID("same"))
			sagaHandled(r, c, i+1)
		}
		sagaLogIs(r, "2", "start", "found")
		sagaLogIs(r, "3", "start")
		rig.Equal(r, "the failures", c.Stats().Failures, 1)
	}},

	rig.Scenario{Name: "one event reaches each saga of a group once, page by page, through a crash", Run: func(r *rig.Rig) {
		members := 6
		if r.Kind == "memory" || sagaIsFull() {
			members = 110 // more than a page
		}
		b, reads := sagaWatchReads(r)
		c := sagaOn(r.Container("orders", handlers.WithBackend(b)), sagaByGroup(sagaLinked))
		sagaInvoke(r, c, sagaStart{"outsider", "join tea"}, sagaStart{"over", "join coffee"}, sagaNext{"over", "end"})
		var joins errgroup.Group
		for i := range members {
			joins.Go(func() error { return c.Invoke(r.Context(), sagaStart{strconv.Itoa(i), "join coffee"}) })
		}
		r.Must(joins.Wait())

		// The first page goes out, the process dies, and the event has expired by its return.
		r.Send(sagaFound{"coffee", "recall"}, "orders", bus.WithID("recall"))
		var hasSent atomic.Bool
		doomed := sagaDiesAt(r, func(c rig.Call) bool { return hasSent.Swap(sagaIsSend(c)) })
		if sagaOn(doomed.HandlersContainer, sagaByGroup(sagaLinked)).Handle(r.Context(), r.Take("orders", 1)[0]) == nil {
			r.Fatal("the process did not die")
		}
		r.Send(sagaFound{"coffee", "recall"}, "orders", bus.WithID("recall"), bus.WithTTL(time.Nanosecond))
		sagaPassInstant()
		r.Start(c)
		copies := members + min(members, 100)
		sagaHandled(r, c, 1+copies)
		for i := range members {
			sagaLogIs(r, strconv.Itoa(i), "join coffee", "recall")
		}
		sagaLogIs(r, "outsider", "join tea")
		sagaLogIs(r, "over", "join coffee", "end")
		reads.listedOnly(r, "g:order:coffee:")
		for _, page := range reads.pages.All() {
			rig.Equal(r, "a page is bounded", len(page) <= 100, true)
		}
	}},

	rig.Scenario{Name: "a duplicate event does not reach sagas that joined its group since", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaByGroup(sagaLinked))
		r.Must(c.Invoke(r.Context(), sagaFound{"coffee", "recall"}, bus.WithID("recall")))
		sagaInvoke(r, c, sagaStart{"k", "join coffee"})
		r.Must(c.Invoke(r.Context(), sagaFound{"coffee", "recall"}, bus.WithID("recall")))
		sagaInvoke(r, c, sagaFound{"coffee", "news"})
		r.Start(c)
		sagaHandled(r, c, 1)
		r.Drain("orders", c)
		sagaLogIs(r, "k", "join coffee", "news")
	}},

	rig.Scenario{Name: "a group's failing saga fails alone", Run: func(r *rig.Rig) {
		var isMended atomic.Bool
		c := sagaService(r, sagaByGroup(func(ctx context.Context, s *sagaInstance, note string) error {
			if note == "recall" && s.Key() == "bad" && !isMended.Load() {
				return bus.Permanent(errSagaStep)
			}
			return sagaLinked(ctx, s, note)
		}))
		c.Subscribe("news")
		sagaInvoke(r, c, sagaStart{"good", "join coffee"}, sagaStart{"bad", "join coffee"})
		r.Start(c)
		r.Publish(sagaFound{"coffee", "recall"}, "news")
		poison := r.Poison("orders", 1)[0]
		sagaLogIs(r, "good", "join coffee", "recall")
		isMended.Store(true)
		r.Retry(poison)
		sagaLogIs(r, "bad", "join coffee", "recall")
	}},
)
