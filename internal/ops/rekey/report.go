package rekey

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Counts says how much is stored of each kind.
type Counts struct {
	Rows     int `json:"rows"`
	Messages int `json:"messages"`
	Blobs    int `json:"blobs"`
}

func (c *Counts) add(more Counts) {
	c.Rows, c.Messages, c.Blobs = c.Rows+more.Rows, c.Messages+more.Messages, c.Blobs+more.Blobs
}

// Key is what a back end needs one key for.
type Key struct {
	ID     string `json:"id"`
	Stored Counts `json:"stored"`
	// LastUsed is when a process last encrypted with it, to the minute, or zero.
	LastUsed time.Time `json:"lastUsed,omitzero"`
	// CanGo means that nothing needs the key. Otherwise NeededFor says what does.
	CanGo     bool   `json:"canGo"`
	NeededFor string `json:"neededFor,omitempty"`
}

// Report is how a back end's data stands.
type Report struct {
	// Keys has the caller's keys in their order, and then any other that has been used.
	Keys []Key `json:"keys"`
	// Clear is what is not encrypted, and Resealed what this call encrypted anew.
	Clear    Counts `json:"clear"`
	Resealed Counts `json:"resealed"`
	// Skipped counts what is damaged or needs a missing key. Problems describes the first few.
	Skipped  int      `json:"skipped"`
	Problems []string `json:"problems,omitempty"`
	// Unseen describes what could not be looked at.
	Unseen []string `json:"unseen,omitempty"`
}

// stillInUseFor allows for a record of use that failed, and for clocks that differ.
const stillInUseFor = 3 * ledger.KeyUseEvery

func (w *walk) conclude() Report {
	others := slices.Collect(maps.Keys(w.held))
	for _, use := range w.uses {
		others = append(others, use.Key)
	}
	slices.Sort(others)
	r, own := w.report, w.Keys.IDs()
	r.Keys = []Key{}
	for _, id := range append(own, slices.DeleteFunc(slices.Compact(others), func(id string) bool { return id == "" || slices.Contains(own, id) })...) {
		r.Keys = append(r.Keys, w.judge(id))
	}
	if clear := w.held[""]; clear != nil {
		r.Clear = *clear
	}
	return r
}

// databasesOf returns the user's databases that have not been resealed since a key last sealed there.
func (w *walk) databasesOf(id string) (names []string) {
	for _, use := range w.uses {
		if use.Key == id && use.Where == ledger.InDatabase && !slices.ContainsFunc(w.uses, func(later ledger.KeyUse) bool {
			return later.Where == ledger.AllOfDatabase && later.Name == use.Name && later.Key != id && later.At.Sub(use.At) > stillInUseFor
		}) {
			names = append(names, use.Name)
		}
	}
	return names
}

func (w *walk) judge(id string) Key {
	k := Key{ID: id}
	if stored := w.held[id]; stored != nil {
		k.Stored = *stored
	}
	var lastQueued time.Time
	for _, use := range w.uses {
		if use.Key == id && use.At.After(k.LastUsed) {
			k.LastUsed = use.At
		}
		if use.Key == id && use.Where == ledger.InQueue && use.At.After(lastQueued) {
			lastQueued = use.At
		}
	}
	switch own, surfaceBy := w.Keys.IDs(), lastQueued.Add(stillInUseFor+storage.MaxSealedDelay); {
	case len(own) > 0 && id == own[0]:
		k.NeededFor = "it is the first key, which encrypts"
	case time.Since(k.LastUsed) < stillInUseFor:
		k.NeededFor = fmt.Sprintf("a process has encrypted with it in the last %s: put the new key first everywhere", inspect.Span(stillInUseFor))
	case k.Stored != Counts{} && !slices.Contains(own, id):
		k.NeededFor = "stored data needs it, and it is not among these keys: add it to SAGABUS_KEYS"
	case k.Stored != Counts{}:
		k.NeededFor = "stored data needs it: run `sagabus keys reseal`"
	case len(w.databasesOf(id)) > 0:
		k.NeededFor = "the outbox in " + strings.Join(w.databasesOf(id), " and ") + " may need it: call its Reseal method"
	case len(w.report.Unseen) > 0:
		k.NeededFor = "not everything could be looked at"
	case !w.HasStore():
		k.NeededFor = fmt.Sprintf("with no store its last use is not known: remove it %s after the last process put another key first", inspect.Span(storage.MaxSealedDelay))
	case w.mayHide && time.Now().Before(surfaceBy):
		k.NeededFor = "delayed messages cannot be seen, and may need it until " + surfaceBy.Format(time.RFC3339)
	default:
		k.CanGo = true
	}
	return k
}
