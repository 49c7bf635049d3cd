package acceptance

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// More rows of secretFeatures.

// secretsBehindLimits covers a snooze, and messages that wait in the store.
func secretsBehindLimits(r *rig.Rig, s secrets) {
	c := r.Container("limited")
	var calls atomic.Int64
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, secretNote) error {
		if calls.Add(1) == 1 {
			return bus.Snooze(time.Millisecond)
		}
		return nil
	}, handlers.Limited(handlers.Limit{Name: "slow", Rate: 2, Per: time.Hour}))
	defer running(r, c)()
	r.Send(secretNote{s.small}, "limited")
	r.Eventually("the snoozed message", func() bool { return calls.Load() == 2 })
	r.Send(secretNote{s.small}, "limited")
	r.Send(secretNote{s.large}, "limited")
	r.Eventually("a message to wait in the store", func() bool {
		waiting, _, err := limits.Count(r.Context(), r.Storage(), "limited")
		r.Must(err)
		return waiting > 0 // the first may have been called to the queue already
	})
}

// secretsInJoins covers the error of a part, and the reason of a child that aborts.
func secretsInJoins(r *rig.Rig, s secrets) {
	var failed rig.List[string]
	parent := sagaOn(r.Container("parent"), sagaAct(func(_ context.Context, i *sagaInstance, note string) error {
		return errors.Join(i.Fork("parts", secretNote{note}, "child"), i.Fork("parts", sagaStart{"child", note}, "child"))
	}).and(func(d *sagaSteps) {
		saga.OnJoin(d, "parts", func(_ context.Context, _ *sagaInstance, joined saga.Joined) error {
			for _, part := range joined.Failed {
				failed.Add(part.Error)
			}
			return nil
		})
	}))
	child := sagaOn(r.Container("child"), sagaAct(func(_ context.Context, i *sagaInstance, note string) error {
		i.Abort(note)
		return nil
	}))
	handlers.RegisterFunc(child, func(_ context.Context, _ *bus.Bus, m secretNote) error { return bus.Permanent(errors.New(m.Text)) })
	defer running(r, parent)()
	defer running(r, child)()
	r.Send(sagaStart{"parent", s.small}, "parent")
	for _, text := range failed.Await(r, 2) {
		r.Contains(text, s.small)
	}
}

func secretsOnSchedules(r *rig.Rig, s secrets) {
	c := r.Container("ticking")
	got := rig.Collect[secretNote](c)
	handlers.Recurring(c, "often", "@every 1s", func(time.Time) secretNote { return secretNote{s.small} })
	defer running(r, c)()
	textsAre(r, got, s.small)
}

func secretsOverHTTP(r *rig.Rig, s secrets) {
	c := r.Container("posted")
	got := rig.Collect[secretNote](c)
	defer running(r, c)()
	gateway := sendonly.Handler(r.Client(), sendonly.WithServices("posted"))
	for i, text := range []string{s.small, s.large} {
		event := fmt.Sprintf(`{"specversion":"1.0","id":"%d","source":"web","type":"acceptance.secretNote","data":{"Text":%q}}`, i, text)
		request, answer := httptest.NewRequestWithContext(r.Context(), http.MethodPost, "http://localhost/services/posted", strings.NewReader(event)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/cloudevents+json")
		if gateway.ServeHTTP(answer, request); answer.Code != http.StatusAccepted {
			r.Fatalf("the gateway answered %d: %s", answer.Code, answer.Body)
		}
	}
	textsAre(r, got, s.small, s.large)
}

// secretsInRepairs covers an operator's retry of a large message and of unreadable bytes, and an edit.
func secretsInRepairs(r *rig.Rig, s secrets) {
	broken := r.Container("repaired")
	handlers.RegisterFunc(broken, func(context.Context, *bus.Bus, secretNote) error { return bus.Permanent(errors.New(s.small)) })
	r.Start(broken)
	r.Send(secretNote{s.large}, "repaired")
	r.Send(secretNote{"wrong"}, "repaired", bus.WithID("edited"))
	r.With(r.Open()).Enqueue("repaired", fmt.Appendf(nil, `{"Text":%q}`, s.foreign))
	r.Eventually("three failures", func() bool { return broken.Stats().Poisoned == 3 })
	r.Stop(broken)

	in, listing := inspect.New(r.Storage()), inspect.Listing{}
	r.Eventually("three poison messages", func() bool {
		var err error
		listing, err = in.Poison(r.Context(), inspect.Selector{Services: []string{"repaired"}}, nil)
		r.Must(err)
		return len(listing.Messages) == 3
	})
	var unchanged []inspect.Message
	for _, m := range listing.Messages {
		if m.ID != "edited" {
			unchanged = append(unchanged, m)
			continue
		}
		_, err := repair.Edit(r.Context(), in, m, fmt.Appendf(nil, `{"Text":%q}`, s.small), repair.Options{})
		r.Must(err)
	}
	_, err := repair.Retry(r.Context(), in, unchanged, repair.Options{})
	r.Must(err)
	mended := r.Container("repaired")
	handlers.AcceptPlain[secretNote](mended)
	got := rig.Collect[secretNote](mended)
	defer running(r, mended)()
	textsAre(r, got, s.small, s.large, s.foreign)
}

// secretsInControls covers the reasons that an operator gives, and the undo that an abort sends.
func secretsInControls(r *rig.Rig, s secrets) {
	c := sagaOn(r.Container("stopped"), sagaAct(func(_ context.Context, i *sagaInstance, note string) error {
		return i.Compensate(secretNote{note}, "stopped")
	}))
	undone := rig.Collect[secretNote](c)
	sagaInvoke(r, c, sagaStart{"aborted", s.small}, sagaStart{"terminated", s.small}, sagaStart{"erased", s.small})
	defer running(r, c)()
	operator, ctx := admin.New(r.Backend()), r.Context()
	r.Must(errors.Join(
		operator.AbortSaga(ctx, "stopped", "order", "aborted", s.small),
		operator.TerminateSaga(ctx, "stopped", "order", "terminated", s.small),
		operator.EraseSaga(ctx, "stopped", "order", "erased"),
	))
	textsAre(r, undone, s.small)
	for _, key := range []string{"aborted", "terminated"} {
		run, err := saga.NewReader[sagaData](r.Backend(), "stopped", "order").Get(ctx, key)
		r.Must(err)
		r.Contains(run.Reason, s.small)
	}
}
