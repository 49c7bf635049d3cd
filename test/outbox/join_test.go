package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type (
	closeBooks struct{}
	// closing counts the replies to its two parts, and says what its join's step saw.
	closing struct{ joined *rig.List[string] }
)

func (c closing) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(closeBooks) string { return "k" }, func(_ context.Context, s *saga.Instance[int], _ closeBooks) error {
		return errors.Join(s.Fork("all", Note{"good"}, "books"), s.Fork("all", Note{"bad"}, "books"))
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[int], _ Note) error {
		s.Data++
		return nil
	})
	saga.OnJoin(d, "all", func(_ context.Context, s *saga.Instance[int], j saga.Joined) error {
		c.joined.Add(fmt.Sprintf("%d succeeded, %d failed, %d replies", j.Succeeded, j.FailedCount, s.Data))
		return nil
	})
}

// The report of the copy that ran the handler is lost, so the join has only that of the duplicate.
func (s *site[Tx]) forkedPart() {
	var joined rig.List[string]
	parent := s.Container("closing")
	saga.Register(parent, "closing", closing{&joined})
	books := s.service(s.open(), func(ctx context.Context, tx Tx, b *bus.Bus, m Note) error {
		if err := s.book(ctx, tx, 1); err != nil || m.Text == "bad" {
			return bus.Permanent(errors.Join(err, errors.New("no")))
		}
		return b.Reply(m, bus.After(300*time.Millisecond))
	})
	s.Must(parent.Invoke(s.Context(), closeBooks{}))
	for _, part := range s.Take("books", 2) {
		s.Must(books.Handle(s.Context(), part))
		s.Eventually("the first report", func() bool { return s.parse(s.Take("closing", 1)[0]).InReplyTo == "" })
		s.Enqueue("books", part)
	}
	s.Start(parent, books)
	rig.Equal(s.Rig, "the join", joined.Await(s.Rig, 1)[0], "1 succeeded, 1 failed, 1 replies")
	rig.Equal(s.Rig, "booked", s.booked(), 1)
}
