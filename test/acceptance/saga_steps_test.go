package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var _ = scenarios(
	rig.Scenario{Name: "a saga starts, gets its reply, answers its originator and completes", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note == "end" {
				return s.ReplyToOriginator(sagaAnswer{"done with " + s.Key()})
			}
			return s.Send(sagaOut{"end"}, "out")
		}))
		r.Start(c, sagaResponder(r))
		for _, key := range []string{"a", "b"} {
			answer, err := sendonly.Request[sagaAnswer](r.Context(), r.Client(), sagaStart{key, "start"}, "orders")
			r.Must(err)
			rig.Equal(r, "the answer", answer.Note, "done with "+key)
			rig.Equal(r, "the status", sagaLogIs(r, key, "start", "end").Status, saga.Completed)
		}
	}},

	rig.Scenario{Name: "a saga's answer reaches the saga that started it", Run: func(r *rig.Rig) {
		parent := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note != "start" {
				return nil
			}
			return s.Send(sagaStart{"child", "born"}, "children")
		}))
		child := sagaOn(r.Container("children"), sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note == "born" {
				return s.SetTimeout(sagaTick{"end"}, 0)
			}
			return s.ReplyToOriginator(sagaAnswer{"grown"})
		}))
		r.Start(parent, child)
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaLogIs(r, "k", "start", "grown")
	}},

	rig.Scenario{Name: "a saga is built by injection", Run: func(r *rig.Rig) {
		c := r.Container("orders")
		c.Provide(func() sagaOut { return sagaOut{"injected"} }, func(dependency sagaOut) sagaAct {
			return func(_ context.Context, s *sagaInstance, _ string) error { return s.Send(dependency, "out") }
		})
		saga.Inject[sagaAct](c, " Order ")
		sagaInvoke(r, c, sagaStart{"k", "start"})
		sagaLogIs(r, "k", "start")
		sagaSentAre(r, "injected")
	}},

	rig.Scenario{Name: "any string is a saga key", Run: func(r *rig.Rig) {
		long := strings.Repeat("k", 5000)
		keys := []string{"a", "A", " a", "a:b", "a~3ab", `/\#?'"%`, "\x00\n", "注文🙂", "\xff", "\xfe", long, long + "!"}
		c := sagaService(r, sagaDefine[sagaData](func(d *sagaSteps) {
			saga.StartedBy(d, func(m sagaStart) string { return keys[len(m.Key)] }, func(_ context.Context, s *sagaInstance, m sagaStart) error {
				return s.Send(sagaOut{m.Key}, "out")
			})
			saga.OnReply(d, func(ctx context.Context, s *sagaInstance, m sagaAnswer) error {
				return sagaQuiet.step(ctx, s, fmt.Sprint(s.Key() == keys[len(m.Note)]))
			})
		}))
		r.Start(c, sagaResponder(r))
		for i := range keys {
			r.Send(sagaStart{Key: strings.Repeat("i", i)}, "orders")
		}
		for _, key := range keys {
			rig.Equal(r, "the key", sagaLogIs(r, key, "true").Key, key)
		}
	}},

	rig.Scenario{Name: "an empty key fails a starter and skips any other step", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaEcho)
		r.Start(c)
		r.Send(sagaStart{"", "start"}, "orders")
		r.Send(sagaNext{"", "next"}, "orders")
		failure := r.Poison("orders", 1)[0].Failure
		r.Contains(failure.Error, "sagaStart", "empty key")
		rig.Equal(r, "the attempts", failure.Attempts, 1)
		sagaHandled(r, c, 1)
		rig.Equal(r, "the rows", r.Rows("orders"), nil)
	}},

	rig.Scenario{Name: "a saga's large send goes by claim check", Run: func(r *rig.Rig) {
		large, out := strings.Repeat("x", 300<<10), r.Container("out")
		got := rig.Collect[sagaOut](out)
		r.Start(out, sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			return s.Send(sagaOut{large}, "out")
		})))
		r.Send(sagaStart{"k", "start"}, "orders")
		rig.Equal(r, "the body", got.Await(r, 1)[0].Msg.Note, large)
		r.Eventually("no live blob", func() bool {
			live, consumed := r.Blobs()
			return len(live) == 0 && len(consumed) > 0
		})
	}},

	rig.Scenario{Name: "two sagas and a plain handler take the same message", Run: func(r *rig.Rig) {
		var runs atomic.Int32
		c := sagaService(r, sagaEcho)
		saga.Register(c, "audit", sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			if runs.Add(1) == 1 {
				return errSagaStep
			}
			return s.Send(sagaOut{"audited"}, "out")
		}))
		plain := rig.Collect[sagaStart](c)
		r.Start(c)
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaHandled(r, c, 1)
		sagaSentAre(r, "start", "audited")
		rig.Equal(r, "the plain handler's runs", len(plain.All()), 1)
	}},
)

var _ = sagaModes("racing starters make one instance with every update", func(r *rig.Rig, mode ...saga.Option) {
	var inside, overlaps atomic.Int32
	act := sagaAct(func(context.Context, *sagaInstance, string) error {
		if inside.Add(1) > 1 {
			overlaps.Add(1)
		}
		time.Sleep(5 * time.Millisecond)
		inside.Add(-1)
		return nil
	})
	var want []string
	var racers errgroup.Group
	for process := range 3 {
		c := sagaOn(r.Container("orders", handlers.WithBackend(r.Open())), act, mode...)
		for i := range 4 {
			note := fmt.Sprint(process, i)
			want = append(want, note)
			racers.Go(func() error { return c.Invoke(r.Context(), sagaStart{"k", note}) })
		}
	}
	r.Must(racers.Wait())
	page, err := sagaReader(r).List(r.Context(), saga.Query{Status: saga.Running})
	r.Must(err)
	rig.Equal(r, "the instances", len(page.Instances), 1)
	rig.Equal(r, "the updates", slices.Sorted(slices.Values(page.Instances[0].Data.Log)), want)
	if len(mode) == 0 {
		rig.Equal(r, "steps that ran at once", overlaps.Load(), 0)
	}
})

var _ = sagaModes("a duplicate changes no saga, also after completion", func(r *rig.Rig, mode ...saga.Option) {
	c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
		if note != "start" {
			return nil
		}
		return s.Send(sagaOut{note}, "out")
	}), mode...)
	r.Start(c)
	for i, msg := range []sagaStart{{"k", "start"}, {"k", "start"}, {"k", "end"}, {"k", "start"}, {"k", "end"}} {
		r.Send(msg, "orders", bus.WithID(msg.Note))
		sagaHandled(r, c, i+1)
	}
	rig.Equal(r, "the status", sagaLogIs(r, "k", "start", "end").Status, saga.Completed)
	rig.Equal(r, "the duplicates", c.Stats().Duplicates, 3)
	if r.Storage().IsJoint() {
		sagaSentAre(r, "start")
		return
	}
	sent := sagaSent(r, 3)
	rig.Equal(r, "the ids of repeated sends", []string{sent[1].ID, sent[2].ID}, []string{sent[0].ID, sent[0].ID})
})

var _ = sagaModes("a failed step leaves no trace and sends nothing", func(r *rig.Rig, mode ...saga.Option) {
	c := sagaOn(r.Container("orders", handlers.WithMaxAttempts(2)), sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
		if note == "start" {
			return nil
		}
		s.Complete()
		err := errors.Join(s.Send(sagaOut{}, "out"), s.SetTimeout(sagaTick{}, 0), s.AddAlias("alias"), errSagaStep)
		if note == "panic" {
			panic(err)
		}
		return err
	}), mode...)
	sagaInvoke(r, c, sagaStart{"k", "start"})
	rows := r.Rows("orders")
	r.Start(c)
	for _, msg := range []any{sagaNext{"k", "fail"}, sagaNext{"k", "panic"}, sagaStart{"other", "fail"}} {
		r.Send(msg, "orders")
	}
	for _, e := range r.Poison("orders", 3) {
		r.Contains(e.Failure.Error, errSagaStep.Error())
		rig.Equal(r, "the attempts", e.Failure.Attempts, 2)
	}
	s := sagaLogIs(r, "k", "start")
	rig.Equal(r, "the status and timeouts", fmt.Sprintf("%s %v", s.Status, s.Timeouts), "running []")
	rig.Equal(r, "the rows", r.Rows("orders"), rows)
	rig.Equal(r, "the sends", r.Depth("out"), 0)
})
