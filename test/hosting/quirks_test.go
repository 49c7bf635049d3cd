package hosting

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func enqueueText(r *rig.Rig, queue, text string) {
	b := r.Storage()
	r.Must(b.Transport.Send(r.Context(), []transport.Message{{Queue: b.Queue(queue), Body: []byte(text), Verbatim: true}}))
}

func takesTextThatIsNotBase64(r *rig.Rig) {
	envelopes, verbatim := r.Container("envelopes"), r.Container("verbatim")
	handlers.AcceptVerbatim[string](verbatim)
	steps, texts := rig.Collect[step](envelopes), rig.Collect[string](verbatim)
	host(r, nil, envelopes, verbatim)
	enqueueText(r, "envelopes", `{"specversion":"1.0","id":"1","source":"s","type":"hosting.step","data":{"N":7}}`)
	rig.Equal(r, "the envelope's body", steps.Await(r, 1)[0].Msg, step{7})
	for i, text := range []string{"hello, world", "QUJD"} { // the second is base64 by chance
		enqueueText(r, "verbatim", text)
		rig.Equal(r, "the text", texts.Await(r, i+1)[i].Msg, text)
	}
}

func servesAServiceNamedHost(r *rig.Rig) {
	c := r.Container("host")
	got := rig.Collect[step](c)
	host(r, nil, c)
	r.Send(step{}, "host")
	got.Await(r, 1)
}

func preservesTheHostsPoison(r *rig.Rig) {
	b := r.Storage()
	const ours = 33 // more than a peek shows
	r.Must(b.Transport.Send(r.Context(), slices.Repeat([]transport.Message{{Queue: b.Queue("kept-poison"), Body: []byte("ours")}}, ours)))
	account, err := azure.Open(r.URL, drivers.Settings{})
	r.Must(err)
	defer account.Close()
	queues, err := account.Queues()
	r.Must(err)
	// The host poisons a message like this, with the default expiry of 7 days.
	_, err = queues.NewQueueClient(b.Queue("kept-poison")).EnqueueMessage(r.Context(), base64.StdEncoding.EncodeToString([]byte("the host's")), nil)
	r.Must(err)

	c := r.Container("kept")
	rig.Collect[step](c)
	var hasBegun, hasEnded atomic.Bool
	host(r, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if strings.Contains(request.URL.Path, "housekeeping") && !hasBegun.Swap(true) {
				next.ServeHTTP(w, request)
				hasEnded.Store(true)
			}
		})
	}, c)
	r.Eventually("the timer's first round", hasEnded.Load)
	var left []transport.Delivery
	for receiver := r.Listen("kept-poison", time.Minute); len(left) < ours+1; {
		more, err := receiver.Receive(r.Context(), 64, 0)
		r.Must(err)
		left = append(left, more...)
	}
	i := slices.IndexFunc(left, func(d transport.Delivery) bool { return string(d.Body) == "the host's" })
	if i < 0 || !left[i].ExpiresAt.IsZero() || r.Depth("kept-poison") != ours+1 {
		r.Errorf("the host's message is number %d of %d, and must be there once with no expiry", i, r.Depth("kept-poison"))
	}
}

type stuck struct{}

func (stuck) Define(d *saga.Definition[tally]) {
	saga.StartedBy(d, func(m opened) string { return m.Key }, func(ctx context.Context, _ *saga.Instance[tally], _ opened) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

func TestSlowHandlersFailBeforeTheHostKillsTheProcess(t *testing.T) {
	t.Setenv("AzureFunctionsJobHost__functionTimeout", "00:00:08")
	r := rig.On(t, "azure")
	inGeneratedApp(t)
	c := r.Container("slow", handlers.WithMaxAttempts(1))
	saga.Register(c, "stuck", stuck{})
	handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, _ step) error {
		<-ctx.Done()
		return ctx.Err()
	})
	var hadTime rig.List[bool]
	handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, _ step) error {
		hadTime.Add(ctx.Err() == nil)
		return nil
	})
	h := host(r, nil, c)
	r.Send(step{}, "slow")
	r.Send(opened{"k"}, "slow")
	for _, e := range r.Poison("slow", 2) {
		r.Contains(e.Failure.Error, "time limit")
	}
	rig.Equal(r, "kills and the runs of the next handler", []any{h.Kills(), hadTime.All()}, []any{0, []bool{true}})
}
