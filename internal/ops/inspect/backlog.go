package inspect

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/store/backlog"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// Load says how a service is keeping up. Its numbers are nil where the back end does
// not tell.
type Load struct {
	// Due counts the messages that wait for a process, Scheduled those that wait for
	// their time or their next attempt, and InHand those that a process holds.
	Due       *int `json:"due"`
	Scheduled *int `json:"scheduled"`
	InHand    *int `json:"inHand"`
	// Limited counts those that wait in the store, and not in the queue, for a rate or a cap.
	Limited *int `json:"limited"`
	// OldestDue is how long the first due or limited message has waited.
	OldestDue *Seconds `json:"oldestDueSeconds"`
	// LongestRunning is zero unless a handler has run for some seconds.
	LongestRunning *Seconds  `json:"longestRunningSeconds"`
	PausedSince    time.Time `json:"pausedSince,omitzero"`
}

// Seconds is a length of time as JSON and Prometheus have it.
type Seconds float64

// String writes it for people.
func (s *Seconds) String() string {
	switch {
	case s == nil:
		return "-"
	case *s == 0:
		return "0"
	}
	return Span(time.Duration(float64(*s) * float64(time.Second)))
}

// Told writes a count that the back end may not tell.
func Told(n *int) string {
	if n == nil {
		return "-"
	}
	return strconv.Itoa(*n)
}

// IsPaused reports whether an operator has paused the service.
func (l Load) IsPaused() bool { return !l.PausedSince.IsZero() }

func unlessNegative[T ~int | ~float64](n T) *T {
	if n < 0 {
		return nil
	}
	return &n
}

// measure fills in all that is about a service's own queue.
func (in *Inspector) measure(ctx context.Context, s *Service) error {
	counts, b, err := backlog.Measure(ctx, in.backend, s.Name)
	s.Messages, s.Hidden = counts.Total, unlessNegative(counts.Hidden)
	s.Due, s.Scheduled, s.InHand = unlessNegative(b.Due), unlessNegative(b.Scheduled), unlessNegative(b.Leased)
	if s.OldestDue = unlessNegative(Seconds(b.OldestDue.Seconds())); err != nil || !in.backend.HasStore() {
		return err
	}
	longest, longestErr := catalog.LongestRunning(ctx, in.backend, s.Name)
	pause, pauseErr := catalog.LoadPause(ctx, in.backend, s.Name)
	if s.LongestRunning = new(Seconds(longest.Seconds())); pause != nil {
		s.PausedSince = pause.Since
	}
	limited, oldest, limitedErr := limits.Count(ctx, in.backend, s.Name)
	if s.Limited = &limited; limited > 0 && s.OldestDue != nil {
		*s.OldestDue = max(*s.OldestDue, Seconds(time.Since(oldest).Seconds()))
	}
	return cmp.Or(longestErr, pauseErr, limitedErr)
}
