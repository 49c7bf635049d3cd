//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

// requests asks one question that is answered and one that is declined. A request that
// was sent is never repeated, so a lost answer shows.
type requests struct{}

// declined is the error of all that is meant to reach the poison queue, but for the killer.
const declined = "declined: " + secret

type (
	askQuote struct {
		N         int
		IsRefused bool
	}
	quote struct {
		N      int
		Secret string
	}
)

func (requests) serve(w *worker) error {
	handlers.RegisterFunc(w.transfers, func(_ context.Context, b *bus.Bus, m askQuote) error {
		if w.work(); m.IsRefused {
			return errors.New(declined)
		}
		return b.Reply(quote{m.N, secret})
	}, handlers.Named("quote"))
	return nil
}

func (requests) order(t *teller, n int) {
	if got, err := t.ask(askQuote{N: n}); err != nil || got != (quote{n, secret}) {
		t.complain(fmt.Sprintf("request %d got %v and %v", n, got, err))
	}
	if got, err := t.ask(askQuote{n, true}); !errors.Is(err, sendonly.ErrRequestFailed) || !strings.Contains(err.Error(), declined) {
		t.complain(fmt.Sprintf("the declined request %d got %v and %v", n, got, err))
	}
}

func (t *teller) ask(m askQuote) (q quote, err error) {
	t.require("a request to be sent", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), *patience)
		defer cancel()
		q, err = sendonly.Request[quote](ctx, t.client, m, transfers)
		return err == nil || errors.Is(err, sendonly.ErrRequestFailed) || ctx.Err() != nil
	})
	return q, err
}

// The callers have checked their answers.
func (requests) audit(*audit, []int) {}
