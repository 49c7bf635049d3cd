package acceptance

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// scheduler is what a Bus and a saga's Instance have in common.
type scheduler interface {
	Schedule(msg any, service string, at time.Time, opts ...bus.Option) (bus.Token, error)
	Cancel(bus.Token) error
}

// replaceReminder cancels the last reminder, and schedules the next under the same id.
func replaceReminder(s scheduler, last bus.Token, m Note, due time.Time) (bus.Token, error) {
	if last != "" {
		if err := s.Cancel(last); err != nil {
			return "", err
		}
	}
	return s.Schedule(m, "notes", due, bus.WithID("reminder"))
}

// arriving starts the service "notes", and returns the texts that it handles.
func arriving(r *rig.Rig, want int) []string {
	r.Helper()
	c := r.Container("notes")
	got := rig.Collect[Note](c)
	r.Start(c)
	got.Await(r, want)
	r.Drain("notes", c)
	return sorted(texts(got.All()))
}

var _ = scenarios(
	rig.Scenario{Name: "a client schedules a cancelled id again, also for the same time", Run: func(r *rig.Rig) {
		client, due := r.Client(), time.Now()
		var tokens []bus.Token
		for i := range 10 {
			if i > 0 {
				r.Must(client.Cancel(r.Context(), tokens[i-1]))
			}
			token, err := client.Schedule(r.Context(), Note{fmt.Sprint(i)}, "notes", due, bus.WithID("reminder"))
			r.Must(err)
			tokens = append(tokens, token)
		}
		r.Must(client.Cancel(r.Context(), tokens[0])) // an old token leaves the new message alone
		rig.Equal(r, "handled", arriving(r, 1), []string{"9"})
		rig.Equal(r, "cancelling late", client.Cancel(r.Context(), tokens[9]), sendonly.ErrTooLate)

		next, err := client.Schedule(r.Context(), Note{}, "notes", time.Now().Add(time.Hour), bus.WithID("reminder"))
		r.Must(errors.Join(err, client.Cancel(r.Context(), next)))
	}},

	rig.Scenario{Name: "one token cancels both tries of a client's repeated schedule", Run: func(r *rig.Rig) {
		lossy := sendonly.New(r.Intercepted(func(c rig.Call, do func() error) error {
			if err := do(); err != nil || c.Name != "send" {
				return err
			}
			return rig.ErrInjected
		}))
		for range 2 {
			_, err := lossy.Schedule(r.Context(), Note{"cancelled"}, "notes", time.Now(), bus.WithID("reminder"))
			rig.Equal(r, "the first try fails", errors.Is(err, rig.ErrInjected), true)
			token, err := r.Client().Schedule(r.Context(), Note{"cancelled"}, "notes", time.Now(), bus.WithID("reminder"))
			r.Must(errors.Join(err, r.Client().Cancel(r.Context(), token)))
		}
		r.Send(Note{"last"}, "notes")
		rig.Equal(r, "handled", arriving(r, 1), []string{"last"})
	}},

	rig.Scenario{Name: "a token that names only its message's id still cancels it", Run: func(r *rig.Rig) {
		e := &envelope.Envelope{Data: []byte(`{"Text":"cancelled"}`)}
		e.ID, e.Source, e.Type, e.Cancellable = "reminder", "sendonly", "acceptance.Note", true
		wire, err := e.MarshalJSON()
		r.Must(err)
		r.Enqueue("notes", wire)
		r.Must(r.Client().Cancel(r.Context(), bus.Token(fmt.Sprintf("1.notes.%s.%d", envelope.Derive("sendonly", "reminder", "0"), time.Now().Unix()))))
		_, err = r.Client().Schedule(r.Context(), Note{"new"}, "notes", time.Now(), bus.WithID("reminder"))
		r.Must(err)
		rig.Equal(r, "handled", arriving(r, 1), []string{"new"})
		rig.Equal(r, "poison", r.Depth("notes-poison"), 0)
	}},

	rig.Scenario{Name: "a handler schedules a cancelled id again, and its repeat stays cancelled", Run: func(r *rig.Rig) {
		source, due := r.Container("source"), time.Now()
		var tokens rig.List[bus.Token]
		var first atomic.Pointer[bus.Token]
		first.Store(new(bus.Token))
		handlers.RegisterFunc(source, func(_ context.Context, b *bus.Bus, m Note) error {
			var last bus.Token
			if m.Text == "new" {
				last = *first.Load()
			}
			token, err := replaceReminder(b, last, m, due)
			tokens.Add(token)
			return err
		})
		r.Start(source)
		for i, text := range []string{"old", "new", "old"} {
			r.Send(Note{text}, "source", bus.WithID(text))
			first.Store(&tokens.Await(r, i+1)[0])
		}
		r.Drain("source", source)
		rig.Equal(r, "handled", arriving(r, 1), []string{"new"})
	}},

	rig.Scenario{Name: "a saga schedules a cancelled id again, and its replay stays cancelled", Run: func(r *rig.Rig) {
		source, due := r.Container("source"), time.Now()
		var tokens rig.List[bus.Token]
		saga.Register(source, "tally", tallySaga{func(s *saga.Instance[tally], m Note) error {
			var last bus.Token
			if m.Text == "new" {
				last = tokens.All()[0]
			}
			token, err := replaceReminder(s, last, m, due)
			tokens.Add(token)
			return err
		}})
		r.Start(source)
		for i, text := range []string{"old", "new"} {
			r.Send(Note{text}, "source", bus.WithID(text))
			tokens.Await(r, i+1)
		}
		r.Send(Note{"old"}, "source", bus.WithID("old"))
		r.Drain("source", source)
		rig.Equal(r, "handled", arriving(r, 1), []string{"new"})
	}},
)
