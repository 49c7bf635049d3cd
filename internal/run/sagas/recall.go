package sagas

import (
	"sync"

	"github.com/sagabus/sagabus/internal/store/ledger"
)

const (
	// A saga remembers up to twice recallBytes, of rows no larger than maxRecalled.
	recallBytes = 2 << 20
	maxRecalled = 16 << 10
	// rowOverhead is about what a remembered row takes beside its payload.
	rowOverhead = 400
	// A right guess saves one request and a wrong one costs two, so a few wrong ones
	// outweigh many right ones.
	wrongGuess, maxDoubt = 3, 12
)

// recall guesses an instance's row, so that a step can lock it without reading it first.
// The lock is a conditional write, and so fails for every wrong guess.
//
// Where other processes take most steps of an instance, or starters mostly join a running
// one, guesses would cost more than they save. They are then only compared with what is read.
type recall struct {
	mu sync.Mutex
	// recent and older have the rows that this process wrote last, by instance.
	recent, older map[string]ledger.Record
	recentBytes   int
	// doubt grows with each wrong guess of its kind, and shrinks with each right one.
	doubt [guessKinds]int
}

type guessKind int

const (
	noGuess guessKind = iota
	asLastWritten
	notStarted
	guessKinds
)

type guess struct {
	kind      guessKind
	record    ledger.Record
	isTrusted bool
}

// take returns a guess and forgets it, since whatever the step does changes the row.
func (r *recall) take(i Instance, isStarter bool) (g guess) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rows := range [...]map[string]ledger.Record{r.older, r.recent} {
		if record, isKnown := rows[i.ID]; isKnown {
			g = guess{kind: asLastWritten, record: record}
			delete(rows, i.ID)
		}
	}
	if g.kind == noGuess && isStarter {
		g = guess{kind: notStarted, record: ledger.Record{Key: i.stateKey()}}
	}
	g.isTrusted = g.kind != noGuess && r.doubt[g.kind] <= wrongGuess
	return g
}

func (r *recall) score(g guess, wasRight bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if doubt := &r.doubt[g.kind]; wasRight {
		*doubt = max(*doubt-1, 0)
	} else {
		*doubt = min(*doubt+wrongGuess, maxDoubt)
	}
}

// keep takes a row that was just written, with its new version.
func (r *recall) keep(i Instance, record ledger.Record) {
	if !record.Exists() || record.Blob != "" || isFinished(record) || len(record.Payload) > maxRecalled {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recentBytes += len(record.Payload) + rowOverhead; r.recent == nil || r.recentBytes > recallBytes {
		r.recent, r.older, r.recentBytes = map[string]ledger.Record{}, r.recent, 0
	}
	r.recent[i.ID] = record
}
