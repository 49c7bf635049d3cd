package acceptance

import (
	"context"
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// tallySaga counts what reaches it, and lets a scenario act in its starter.
type tallySaga struct {
	onNote func(s *saga.Instance[tally], m Note) error
}

type tally struct{ Notes, Answers int }

func (t tallySaga) Define(d *saga.Definition[tally]) {
	saga.StartedBy(d, func(Note) string { return "key" }, func(_ context.Context, s *saga.Instance[tally], m Note) error {
		if s.Data.Notes++; t.onNote == nil {
			return nil
		}
		return t.onNote(s, m)
	})
	saga.On(d, func(m Answer) string { return m.Text }, func(_ context.Context, s *saga.Instance[tally], _ Answer) error {
		s.Data.Answers++
		return nil
	})
}

func tallyOf(r *rig.Rig, service string) tally {
	s, _ := saga.NewReader[tally](r.Backend(), service, "tally").Get(r.Context(), "key")
	return s.Data
}

func subscriber(r *rig.Rig, service string, rules ...handlers.Rule) (*handlers.HandlersContainer, *rig.List[rig.Got[Note]]) {
	c := r.Container(service)
	c.Subscribe("News", rules...)
	got := rig.Collect[Note](c)
	r.Start(c)
	return c, got
}

var _ = scenarios(
	rig.Scenario{Name: "each subscribing service gets one copy of an event, with many instances or none running", Run: func(r *rig.Rig) {
		r.Publish(Note{"before anyone subscribed"}, "news")
		first, a := subscriber(r, "twins")
		second, b := subscriber(r, "twins")
		offline, c := subscriber(r, "offline")
		r.Stop(offline)

		source := r.Container("source")
		handlers.RegisterFunc(source, func(_ context.Context, b *bus.Bus, _ Note) error { return b.Publish(Note{"from a handler"}, "news") })
		saga.Register(source, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error { return s.Publish(Note{"from a step"}, "news") }})
		r.Start(source)
		r.Send(Note{}, "source")
		r.Publish(Note{"from outside"}, " NEWS ")

		want := []string{"from a handler", "from a step", "from outside"}
		r.Eventually("the events", func() bool { return len(a.All())+len(b.All()) >= 3 })
		r.Drain("twins", first)
		r.Stop(second)
		rig.Equal(r, "the twins got", sorted(texts(append(a.All(), b.All()...))), want)
		r.Start(offline)
		rig.Equal(r, "the offline service got", sorted(texts(c.Await(r, 3))), want)
		rig.Equal(r, "topic", c.All()[0].Topic, "news")
	}},

	rig.Scenario{Name: "a subscription can be changed and removed", Run: func(r *rig.Rig) {
		builds := []func(*handlers.HandlersContainer){
			func(c *handlers.HandlersContainer) { c.Subscribe("news", handlers.Where("region = 'eu'")) },
			func(c *handlers.HandlersContainer) { c.Subscribe("news", handlers.Where("region = 'us'")) },
			func(*handlers.HandlersContainer) {},
			func(c *handlers.HandlersContainer) { c.Unsubscribe("news", "acceptance.Note") },
			func(c *handlers.HandlersContainer) { c.Subscribe("news") },
			func(c *handlers.HandlersContainer) { c.Unsubscribe("news") },
		}
		want := [][]string{{"eu"}, {"us"}, {"us"}, nil, {"eu", "us"}, nil}
		for i, build := range builds {
			c := r.Container("reader")
			got := rig.Collect[Note](c)
			build(c)
			r.Start(c)
			for _, region := range []string{"eu", "us"} {
				r.Publish(Note{region}, "news", bus.WithHeader("Region", region))
			}
			got.Await(r, len(want[i]))
			r.Drain("reader", c)
			rig.Equal(r, fmt.Sprint("build ", i), sorted(texts(got.All())), want[i])
		}
		left, err := topics.All(r.Context(), r.Storage())
		r.Must(err)
		rig.Equal(r, "subscriptions left", len(left), 0)
	}},

	rig.Scenario{Name: "an event that is not wanted or finds no instance is skipped and not poisoned", Run: func(r *rig.Rig) {
		type Gossip struct{}
		c := r.Container("reader", handlers.WithUnknownTypeWait(0))
		saga.Register(c, "tally", tallySaga{}, saga.EarlyWait(0))
		c.Subscribe("news")
		r.Start(c)
		r.Publish(Gossip{}, "news")
		r.Enqueue("reader", []byte(`{"specversion":"1.0","id":"1","source":"s","type":"old.Gossip","sbtopic":"news"}`))
		r.Publish(Answer{"nobody"}, "news")
		r.Eventually("the event with no instance", func() bool { return c.Stats().Handled == 1 })
		r.Drain("reader", c)
		rig.Equal(r, "poison and rows", r.Depth("reader-poison")+len(r.Rows("reader")), 0)
	}},

	rig.Scenario{Name: "an event that only the newer build handles survives the older build's start", Run: func(r *rig.Rig) {
		newer := r.Container("reader")
		newer.Subscribe("news")
		rig.Collect[Note](newer)
		got := rig.Collect[Answer](newer)
		r.Start(newer)
		r.Stop(newer)
		older, _ := subscriber(r, "reader")
		r.Publish(Answer{}, "news")
		r.Eventually("the older build to put it back", func() bool { return strings.Contains(r.Log.String(), "waits for a build") })
		r.Stop(older)
		r.Start(newer)
		got.Await(r, 1)
	}},

	rig.Scenario{Name: "a large event stays readable for an offline and a poisoning subscriber, and then no blob remains", Run: func(r *rig.Rig) {
		_, prompt := subscriber(r, "prompt")
		offline, later := subscriber(r, "offline")
		r.Stop(offline)
		failing := r.Container("failing", handlers.WithMaxAttempts(1))
		failing.Subscribe("news")
		var sizes rig.List[int]
		handlers.RegisterFunc(failing, func(_ context.Context, _ *bus.Bus, m Note) error {
			if sizes.Add(len(m.Text)) == 1 {
				return errBroken
			}
			return nil
		})
		source := r.Container("source")
		saga.Register(source, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error { return s.Publish(largeNote(128<<10), "news") }})
		r.Start(failing, source)
		r.Send(Note{}, "source")

		prompt.Await(r, 1)
		poison := r.Poison("failing", 1)[0]
		r.Start(offline)
		rig.Equal(r, "size when back online", len(later.Await(r, 1)[0].Msg.Text), 128<<10)
		r.Retry(poison)
		rig.Equal(r, "size when retried", sizes.Await(r, 2)[1], 128<<10)
		awaitNoLiveBlob(r)
	}},

	rig.Scenario{Name: "rules choose events and actions change the subscriber's copy", Run: func(r *rig.Rig) {
		type reader struct {
			rules []handlers.Rule
			want  []string
		}
		readers := map[string]reader{
			"numbers": {[]handlers.Rule{handlers.Where("total > 100"), handlers.Where("total >= 1000")}, []string{"big 1000"}},
			"unknown": {[]handlers.Rule{handlers.Where("NOT (total > 100)")}, []string{"small 99"}},
			"nothing": {[]handlers.Rule{handlers.Where("FALSE")}, nil},
			"matching": {
				[]handlers.Rule{handlers.Matching(handlers.Correlation{Type: "acceptance.Note", ID: "it's", Headers: map[string]string{"X-Tenant": "o'neil"}})},
				[]string{"bare "},
			},
			"actions": {
				[]handlers.Rule{handlers.Where("total = 99"), handlers.Where("total = 99").Then("SET total = total + 1"), handlers.Where("total = 99").Then("REMOVE total")},
				[]string{"small ", "small 100", "small 99"},
			},
		}
		containers, got := map[string]*handlers.HandlersContainer{}, map[string]*rig.List[rig.Got[Note]]{}
		for service, reader := range readers {
			containers[service], got[service] = subscriber(r, service, reader.rules...)
		}
		r.Publish(Note{"big"}, "news", bus.WithHeader("total", "1000"))
		r.Publish(Note{"small"}, "news", bus.WithHeader("total", "99"))
		r.Publish(Note{"bare"}, "news", bus.WithID("it's"), bus.WithHeader("X-Tenant", "o'neil"))
		for service, reader := range readers {
			got[service].Await(r, len(reader.want))
			r.Drain(service, containers[service])
			var seen []string
			ids := map[string]bool{}
			for _, g := range got[service].All() {
				seen, ids[g.ID] = append(seen, g.Msg.Text+" "+g.Headers["total"]), true
			}
			rig.Equal(r, service, sorted(seen), reader.want)
			rig.Equal(r, "different ids", len(ids), len(reader.want))
		}
	}},
)
