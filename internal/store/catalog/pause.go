package catalog

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Pause is the row that stands while a service is paused.
type Pause struct {
	Since time.Time `json:"since"`
}

func pauseKey(service string) string { return ledger.Key(ledger.Paused, ledger.Escape(service)) }

// SetPause pauses a service. One that is paused already keeps its time.
func SetPause(ctx context.Context, b *storage.Backend, service string) error {
	payload, _ := json.Marshal(Pause{Since: time.Now().UTC()}) // a time from the clock cannot fail
	_, _, err := Shard(b).Claim(ctx, ledger.Record{Key: pauseKey(service), Payload: payload})
	return err
}

// EndPause resumes a service, if it is paused.
func EndPause(ctx context.Context, b *storage.Backend, service string) error {
	return Shard(b).Remove(ctx, pauseKey(service))
}

// LoadPause returns nil for a service that is not paused.
func LoadPause(ctx context.Context, b *storage.Backend, service string) (*Pause, error) {
	if !b.HasStore() {
		return nil, nil
	}
	record, err := Shard(b).Load(ctx, pauseKey(service))
	if err != nil || !record.Exists() {
		return nil, err
	}
	var p Pause
	return &p, record.Decode(&p)
}

const (
	// PauseCheckEvery is how often a process with work, or a paused one, reads the row.
	PauseCheckEvery = 2 * time.Second
	// pauseTrustedFor is the age of an answer past which no message begins on it.
	pauseTrustedFor = 2 * PauseCheckEvery
	pauseReadLimit  = 3 * time.Second
)

// PauseWatch remembers whether a service is paused. It reads only when asked, so an
// idle process makes no request. A nil watch is never paused.
type PauseWatch struct {
	backend *storage.Backend
	service string
	reads   singleflight.Group

	mu       sync.Mutex
	askedAt  time.Time
	isPaused bool
	// isFailing spares messages the wait for a store that is down. The service itself
	// may need no store.
	isFailing bool
}

// WatchPause returns nil for a service that cannot be paused.
func WatchPause(b *storage.Backend, service string) *PauseWatch {
	if !b.HasStore() || names.IsTemporary(service) {
		return nil
	}
	return &PauseWatch{backend: b, service: service}
}

// Last returns the latest answer, however old.
func (w *PauseWatch) Last() (isPaused bool) {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.isPaused
}

// IsPaused returns an answer that is recent enough to begin a message on.
func (w *PauseWatch) IsPaused(ctx context.Context) bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	isPaused, age, isFailing := w.isPaused, time.Since(w.askedAt), w.isFailing
	w.mu.Unlock()
	if age < pauseTrustedFor || isFailing && age < 5*pauseTrustedFor {
		return isPaused
	}
	return w.Read(ctx)
}

// Read asks the store. If that fails, the latest answer stands.
func (w *PauseWatch) Read(ctx context.Context) (isPaused bool) {
	_, _, _ = w.reads.Do("", func() (any, error) {
		asked := time.Now()
		limited, cancel := context.WithTimeout(ctx, pauseReadLimit)
		defer cancel()
		if pause, err := LoadPause(limited, w.backend, w.service); err == nil || ctx.Err() == nil {
			w.note(asked, pause != nil, err)
		}
		return nil, nil
	})
	return w.Last()
}

func (w *PauseWatch) note(asked time.Time, isPaused bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch log := w.backend.Logger; {
	case err != nil:
		if isPaused = w.isPaused; !w.isFailing {
			log.Warn("this process cannot learn of a pause or a resume for now, and stays as it is", "error", err)
		}
	case isPaused && !w.isPaused:
		log.Warn("the service is paused and takes no messages; `sagabus resume` ends that")
	case !isPaused && w.isPaused:
		log.Info("the service is resumed")
	}
	w.askedAt, w.isPaused, w.isFailing = asked, isPaused, err != nil
}
