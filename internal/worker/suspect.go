package worker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/foreign"
	"github.com/sagabus/sagabus/internal/ledger"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	// suspectAfter is how many deliveries may end without a word before a
	// message is watched. Its neighbours in a crash and outages cause those too,
	// so only what happens while it runs alone counts against it.
	suspectAfter = 2
	// maxDeaths is high enough that random kills all but never add up to it.
	maxDeaths = 5
)

var errKiller = fmt.Errorf("the process died %d times while handling this message alone: look for a crash, an exit or exhausted memory in its handler", maxDeaths)

// Excuse returns a body in which a delivery that never began is no death, or nil
// to leave it alone. A first delivery cannot make a suspect, and goes back more
// cheaply unchanged; other programs may still need their own formats.
func (w *Worker) Excuse(d transport.Delivery) []byte {
	if d.Count < suspectAfter || !foreign.IsOurs(d.Body) {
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

// runWatched is run, with a stop for a message that keeps killing its process.
func (m *message) runWatched(ctx context.Context) verdict {
	progress := &m.env.Progress
	// The sum outlives requeues: after a death, the next delivery often only
	// waits for the dead process's lock.
	progress.Deaths += m.unexplained
	if !progress.Suspect {
		if progress.Deaths < suspectAfter {
			return m.run(ctx)
		}
		progress.Deaths = 0
	}
	// A random delay parts a suspect from those that it keeps dying with.
	if !progress.Suspect || m.unexplained >= suspectAfter {
		progress.Suspect = true
		return m.comeBackSoon()
	}
	release, err := m.isolate(ctx)
	defer release()
	if errors.Is(err, errCrowded) {
		return m.comeBackSoon()
	} else if err != nil {
		return m.verdictFor(err)
	}
	m.alone = true
	return m.runNoted(ctx)
}

func (m *message) comeBackSoon() verdict {
	return verdict{fate: again, delay: time.Duration(m.Backend.Random() * float64(time.Second))}
}

// runNoted counts the run as a death beforehand, and takes that back if it ends.
func (m *message) runNoted(ctx context.Context) verdict {
	note := m.deathNote()
	deaths, err := note.add(ctx, 1)
	if err != nil {
		return m.verdictFor(err)
	}
	if deaths > maxDeaths {
		return m.verdictFor(storage.Refuse(errKiller))
	}
	isKiller := deaths == maxDeaths && m.mode == Run
	if isKiller {
		m.mode, m.notRun = Recover, errKiller
	}
	attempts := m.attempts()
	v := m.run(ctx)
	switch {
	case isKiller && v.fate == poisoned:
		// The note stays, so that copies of the message kill nobody.
	case v.fate == again && m.attempts() == attempts:
		_, _ = note.add(ctx, -1) // surviving a mere wait proves nothing
	default:
		m.env.Progress.Suspect, m.env.Progress.Deaths = false, 0
		note.remove(ctx)
	}
	return v
}

func (m *message) attempts() (total int) {
	for _, h := range m.env.Progress.Handlers {
		total += h.Attempts
	}
	return total
}

// deathNote counts the lone runs of a message, and of all its copies, that began
// and never ended. With no store to hold it, every unsettled delivery of a
// suspect counts as one.
type deathNote struct {
	shard     ledger.Shard
	key       string
	unsettled int
}

func (m *message) deathNote() deathNote {
	e := m.env
	id := envelope.Derive(e.Identity(), e.Only, e.To.Instance, strconv.FormatBool(e.Progress.Retried))
	return deathNote{shard: ledger.For(m.Backend, m.Service, id), key: ledger.Key(ledger.Crash, id), unsettled: e.Progress.Deaths}
}

// add changes the count, and returns what it was before.
func (n deathNote) add(ctx context.Context, change int) (before int, err error) {
	if !n.shard.HasStore() {
		return n.unsettled, nil
	}
	ctx, cancel := storage.Grace(ctx) // a write that is cut off would count as a death
	defer cancel()
	record, err := n.shard.Load(ctx, n.key)
	for isOurs := false; err == nil && !isOurs; {
		if before = 0; record.Exists() {
			if err := record.Decode(&before); err != nil {
				return 0, err
			}
		}
		record.Payload, record.Guard = strconv.AppendInt(nil, int64(max(before+change, 0)), 10), n.shard.NewID()
		record, isOurs, err = n.shard.Claim(ctx, record, n.shard.Retain(ledger.Expiry{Guarded: map[string]string{n.key: record.Guard}}))
	}
	return before, err
}

func (n deathNote) remove(ctx context.Context) {
	ctx, cancel := storage.Grace(ctx)
	defer cancel()
	if n.shard.HasStore() {
		_ = n.shard.Remove(ctx, n.key) // the expiry removes it otherwise
	}
}
