package bustest

import (
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
)

// Poison is a message in a poison queue, and why it is there. It may gain fields.
type Poison struct {
	ID, Type string
	// Body is the message's JSON.
	Body string
	bus.Failure
}

// Poisoned returns what the services' poison queues hold now, oldest first and
// each message once.
func (w *World) Poisoned() (found []Poison) {
	seen := map[[2]string]bool{}
	for _, m := range w.poisoned() {
		e := m.envelope()
		identity := [2]string{e.Identity(), m.queue}
		if seen[identity] {
			continue
		}
		seen[identity] = true
		// A body that is lost is what the failure reports.
		_, body, _ := bodies.Open(w.ctx, seam.Open(w.backend), e)
		f := e.Failure
		found = append(found, Poison{ID: e.ID, Type: e.Type, Body: string(body), Failure: bus.Failure{
			Error: f.Error, Service: f.Service, Handler: f.Handler, Attempts: f.Attempts, Time: f.Time,
		}})
	}
	return found
}

// RetryPoisoned moves every poison message back to the service where it failed,
// with fresh attempts, as an operator would.
func (w *World) RetryPoisoned() {
	for _, m := range w.poisoned() {
		e := m.envelope()
		w.note(nil, "retries %s", labelOf(e))
		w.mu.Lock()
		m.queue, m.count, m.visibleAt = e.Failure.Service, 0, time.Now()
		w.mu.Unlock()
	}
}

func (w *World) poisoned() []*message {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.messages), func(m *message) bool {
		isInPoisonQueue := slices.ContainsFunc(w.processes, func(p *process) bool { return p.ready.Worker.PoisonQueue == m.queue })
		return !isInPoisonQueue || m.holder != nil || m.envelope().Failure == nil
	})
}

func (m *message) envelope() *envelope.Envelope { return parse(m.body) }
