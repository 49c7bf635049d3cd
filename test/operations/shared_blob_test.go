package operations

import (
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var largeText = strings.Repeat("x", 70<<10)

// poisonCopies puts copies of one large message into the poison queue of "mail".
func poisonCopies(r *rig.Rig, n int) {
	r.Send(note{largeText}, "mail")
	e, err := envelope.Parse(r.Take("mail", 1)[0])
	r.Must(err)
	for i := range n {
		e.Failure = &envelope.Failure{Service: "mail", Error: "it failed", Attempts: i}
		raw, err := e.MarshalJSON()
		r.Must(err)
		r.Enqueue("mail-poison", raw)
	}
}

func awaitOnly(r *rig.Rig, text string) {
	r.Helper()
	rig.Equal(r, "the body is whole", picky(r, "mail").Await(r, 1)[0] == text, true)
	r.Eventually("the blobs to go", func() bool {
		live, _ := r.Blobs()
		return len(live) == 0
	})
}

// cutShort returns an inspector that sends and then cannot remove, as if it were killed.
func cutShort(r *rig.Rig) *inspect.Inspector {
	return inspect.New(seam.Open(r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name == "ack" {
			return rig.ErrInjected
		}
		return do()
	})), "mail")
}

func TestCopiesOfALargePoisonMessage(t *testing.T) {
	rig.Run(t, []rig.Scenario{
		{Name: "deleting what an interrupted retry left keeps the retried body", Run: func(r *rig.Rig) {
			poisonCopies(r, 1)
			in := inspect.New(r.Storage(), "mail")
			outcome, _ := repair.Retry(r.Context(), cutShort(r), listed(r, in, inspect.Selector{}, 1).Messages, repair.Options{})
			rig.Equal(r, "the outcome", outcome, repair.Outcome{Left: 1})
			done(r, 1)(repair.Delete(r.Context(), in, listed(r, in, inspect.Selector{}, 1).Messages, repair.Options{}))
			awaitOnly(r, largeText)
		}},
		{Name: "deleting what an interrupted edit left keeps the new body", Run: func(r *rig.Rig) {
			poisonCopies(r, 1)
			in := inspect.New(r.Storage(), "mail")
			outcome, _ := repair.Edit(r.Context(), cutShort(r), listed(r, in, inspect.Selector{}, 1).Messages[0], []byte(`{"Text":"y`+largeText+`"}`), repair.Options{})
			rig.Equal(r, "the outcome", outcome, repair.Outcome{Left: 1})
			done(r, 1)(repair.Delete(r.Context(), in, listed(r, in, inspect.Selector{}, 1).Messages, repair.Options{}))
			awaitOnly(r, "y"+largeText)
		}},
		{Name: "only the last of the copies that share a blob frees it", Run: func(r *rig.Rig) {
			poisonCopies(r, 2)
			in := inspect.New(r.Storage(), "mail")
			ref := listed(r, in, inspect.Selector{}, 2).Messages[0].Ref
			done(r, 1)(repair.Delete(r.Context(), in, listed(r, in, inspect.Selector{IDs: []string{ref}}, 1).Messages, repair.Options{}))
			done(r, 1)(repair.Retry(r.Context(), in, listed(r, in, inspect.Selector{}, 1).Messages, repair.Options{}))
			awaitOnly(r, largeText)
		}},
	})
}
