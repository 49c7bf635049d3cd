package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// A message whose deliveries keep ending unsettled may be crashing its process, or
// may only have been nearby. It becomes a suspect, and from then on earns points for
// each crash during its own code: two if it had only just started, and otherwise one.
// Its points decide how it runs beside other suspects. No other message ever waits
// for a suspect, and a suspect never waits for them.
const (
	// suspectAfter is how many deliveries may end unsettled before a message is a suspect.
	// At first it runs like any other, since nearly all suspects are healthy.
	suspectAfter = 2
	// From staggerAt, suspects start one after another and then run together. That
	// singles out one that crashes at once, and does not line up long jobs.
	staggerAt = 1
	// From isolateAt, a suspect waits until no other is running.
	isolateAt = 3
	// convictAt takes at least five crashes, of which three were in isolation. It takes nine
	// if each comes more than two seconds into the run.
	convictAt = 9
)

var errKiller = errors.New("the process died at least 5 times while handling this message, also when it ran apart from other suspects: look for a crash, an exit or exhausted memory in its handler")

// MarkUnstarted returns a body in which a delivery that never began is no death, or nil
// to leave it alone. A first delivery cannot make a suspect, and goes back more
// cheaply unchanged; other programs may still need their own formats. A pause marks it
// all the same, or a purge would take it for one that was cut short.
func (w *Worker) MarkUnstarted(d transport.Delivery) []byte {
	if d.Count < suspectAfter && !w.Pause.Last() || !foreign.IsOurs(d.Body) {
		return nil
	}
	e, err := envelope.Parse(d.Body)
	if err != nil {
		return nil
	}
	e.Progress.Seen++ // not set to the count, which would excuse earlier crashes too
	body, err := e.MarshalJSON()
	if err != nil || len(body) > w.Backend.Transport.Limits().MaxBytes {
		return nil
	}
	return body
}

// runWatched is run, with a stop for a message that keeps crashing its process.
func (m *message) runWatched(ctx context.Context, routes []*Route) verdict {
	progress := &m.env.Progress
	// The sum outlives requeues: after a crash, the next delivery often only waits
	// for the dead process's lock.
	progress.Deaths += m.unexplained
	switch {
	case !progress.Suspect && progress.Deaths < suspectAfter:
		return m.run(ctx, routes)
	case !progress.Suspect:
		m.log().Warn("a message is suspected of crashing its process, so its next runs are recorded", "unsettled", progress.Deaths)
		progress.Suspect, progress.Deaths = true, 0
		return m.comeBackSoon()
	case m.unexplained >= suspectAfter, m.unexplained > 0 && !m.Backend.HasStore():
		return m.comeBackSoon()
	}
	return m.runSuspect(ctx, routes)
}

// comeBackSoon parts a suspect, by a random delay, from those that it keeps dying with.
// The requeue also starts a host's count of deliveries anew, before the host gives up.
func (m *message) comeBackSoon() verdict {
	spread := time.Second
	if !m.Backend.HasStore() {
		spread *= time.Duration(1 + min(m.env.Progress.Deaths, 4)) // chance is all that parts them
	}
	return verdict{outcome: Waiting, delay: time.Duration(m.Backend.Random() * float64(spread))}
}

func (m *message) runSuspect(ctx context.Context, routes []*Route) verdict {
	note := m.crashNote()
	points, err := note.points(ctx)
	if err != nil {
		return m.verdictFor(err)
	}
	if points >= convictAt+2 {
		return m.verdictFor(storage.Refuse(errKiller)) // even finishing its committed work crashes
	}
	isKiller := points >= convictAt && m.mode == Run
	if isKiller {
		m.mode, m.notRun = Recover, errKiller
	}
	if m.trial, err = m.beginTrial(ctx, note, points); err != nil {
		return m.verdictFor(err)
	}
	attempts := m.attempts()
	v := m.run(ctx, routes)
	m.trial.end(ctx)
	switch {
	case isKiller && v.outcome == Poisoned:
		// The note stays, so that copies of the message crash nothing. A bare message
		// cannot be told from a later one with the same body, which deserves its own trial.
		if m.Bare {
			note.remove(ctx)
		}
	case v.outcome == Waiting && m.attempts() == attempts:
		// Surviving a mere wait proves nothing.
	default:
		m.env.Progress.Suspect, m.env.Progress.Deaths = false, 0
		note.remove(ctx)
		m.log().Info("a message ran without a crash, and is no longer a suspect")
	}
	return v
}

func (m *message) attempts() (total int) {
	for _, h := range m.env.Progress.Handlers {
		total += h.Attempts
	}
	return total
}
