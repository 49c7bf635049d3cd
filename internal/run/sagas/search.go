package sagas

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Entry is what the listing index alone tells of a run.
type Entry struct {
	Instance
	// Position sorts by the time of the start, across sagas and services.
	Position string
	Status   Status
	run      string
}

// entryAt reads the key of a row of the listing index, from after its status.
func entryAt(b *storage.Backend, service, saga string, status Status, position string) (_ Entry, ok bool) {
	parts := ledger.Parts(position)
	if len(parts) != 3 {
		return Entry{}, false
	}
	id, run := parts[1], parts[2]
	return Entry{Instance: Locate(b, service, saga, id), Position: position, Status: status, run: run}, true
}

// Read returns the run, or nil if its key has moved on.
func (e Entry) Read(ctx context.Context) (*State, error) {
	state, err := e.Instance.Read(ctx)
	if err != nil || state == nil || state.Run != e.run {
		return nil, err
	}
	return state, nil
}

// Search describes runs for an operator. Zero fields but Statuses select all.
type Search struct {
	Statuses []Status
	// KeyPart is matched whatever its case. Where the index does not tell, a run is
	// returned for the caller to check, as it is for CorrelationID.
	KeyPart, CorrelationID string
	Since                  time.Time
	// Before is the Position that all results sort before.
	Before string
	// Newest, if positive, allows leaving out all but that many.
	Newest int
}

// searchTerms is the payload of a row of the listing index. It lets a search pass over
// a thousand runs in one request. The first release wrote none.
type searchTerms struct {
	CorrelationID string `json:"correlationId,omitempty"`
	// Key is set if the row's key has only a hash of it.
	Key string `json:"key,omitempty"`
}

func searchTermsOf(id string, s *State) []byte {
	const longest = 1024
	var terms searchTerms
	if len(s.CorrelationID) <= longest {
		terms.CorrelationID = s.CorrelationID
	}
	if _, isKnown := ledger.Unescape(id); !isKnown && len(s.Key) <= longest && utf8.Valid(s.Key) {
		terms.Key = string(s.Key)
	}
	payload, _ := envelope.Marshal(&terms) // after an error there are none, which only slows a search
	return payload
}

func (s Search) mayMatch(id string, row ledger.Record) bool {
	if s.KeyPart == "" && s.CorrelationID == "" {
		return true
	}
	var terms searchTerms
	_ = row.Decode(&terms) // with none, the caller reads the run
	key, _ := ledger.Unescape(id)
	key = cmp.Or(key, terms.Key)
	return (key == "" || strings.Contains(strings.ToLower(key), strings.ToLower(s.KeyPart))) &&
		(s.CorrelationID == "" || terms.CorrelationID == "" || terms.CorrelationID == s.CorrelationID)
}

// Entries returns the matching runs of a saga in no order. A store lists only
// forwards, so it reads the whole index from Since on.
func Entries(ctx context.Context, b *storage.Backend, service, saga string, s Search) ([]Entry, error) {
	const pageSize = 1000
	first, end := ledger.Stamp(s.Since), "~"
	if s.Before != "" {
		end = s.Before
	}
	var all []Entry
	for _, status := range s.Statuses {
		var found []Entry
		prefix, _ := ledger.Under(ledger.Listing, saga, string(status))
		for row, err := range ledger.Scan(ctx, ledger.Tolerant(ledger.All(b, service)), prefix+first, prefix+end, pageSize) {
			if err != nil {
				return nil, err
			}
			if e, ok := entryAt(b, service, saga, status, row.Key[len(prefix):]); ok && s.mayMatch(e.ID, row.Record) {
				found = append(found, e)
			}
			if s.Newest > 0 && len(found) > s.Newest {
				found = found[1:]
			}
		}
		all = append(all, found...)
	}
	return all, nil
}
