package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Failure is a message that is being retried or is in a poison queue, as its record tells.
type Failure struct {
	State   failures.State `json:"state"`
	Service string         `json:"service"`
	// Queue, ID and Ref select it among the poison messages.
	Queue         string     `json:"queue"`
	ID            string     `json:"id"`
	Ref           string     `json:"ref,omitempty"`
	Type          string     `json:"type"`
	CorrelationID string     `json:"correlationId"`
	Sagas         []SagaLink `json:"sagas,omitempty"`

	Handler  string `json:"handler,omitempty"`
	Error    string `json:"error"`
	Cause    string `json:"cause"`
	Attempts int    `json:"attempts"`
	// Since is the time of the first failure, and FailedAt that of the latest.
	Since       time.Time `json:"since"`
	FailedAt    time.Time `json:"failedAt"`
	NextAttempt time.Time `json:"nextAttempt,omitzero"`
}

// IsPoisoned is false for a message that is being retried.
func (f Failure) IsPoisoned() bool { return f.State == failures.Poisoned }

// Summary says in one phrase what has become of the message, and why.
func (f Failure) Summary() string {
	if f.IsPoisoned() {
		return fmt.Sprintf("%.80s is poisoned in %s: %s", f.Type, f.Service, f.Error)
	}
	return fmt.Sprintf("%.80s is being retried in %s, next %s: %s", f.Type, f.Service, Due(f.NextAttempt), f.Error)
}

func failuresOf(records []failures.Record) []Failure {
	all := make([]Failure, len(records))
	for i, r := range records {
		all[i] = Failure{
			State: r.State, Service: r.Service, Queue: r.Queue, ID: r.MessageID, Ref: r.Ref, Type: r.Type, CorrelationID: r.CorrelationID, Sagas: linksTo(r.Sagas),
			Handler: r.Handler, Error: r.Error, Cause: r.Cause, Attempts: r.Attempts, Since: r.Since, FailedAt: r.FailedAt, NextAttempt: r.NextAttempt,
		}
	}
	return all
}

// AsFailure returns a poison message in the form of its record.
func (m Message) AsFailure() Failure {
	f := m.Failure
	return Failure{
		State: failures.Poisoned, Service: m.Service, Queue: m.Queue, ID: m.ID, Ref: m.Ref, Type: m.Type, CorrelationID: m.CorrelationID, Sagas: m.Sagas,
		Handler: f.Handler, Error: f.Error, Cause: m.Cause, Attempts: f.Attempts, Since: f.Time, FailedAt: f.Time,
	}
}

// mostOfASaga bounds the failures that are shown with one saga or conversation.
const mostOfASaga = 50

// Failures returns some of those of a saga, an id or a conversation, from the records
// alone. Poison messages come first, and then the latest.
func (in *Inspector) Failures(ctx context.Context, s Selector) ([]Failure, error) {
	found, err := in.failures(ctx, s, mostOfASaga)
	if err != nil {
		return nil, err
	}
	return found, in.followFailures(ctx, found)
}

func (in *Inspector) failures(ctx context.Context, s Selector, limit int) ([]Failure, error) {
	records, err := in.records(ctx, s, limit)
	found := slices.DeleteFunc(failuresOf(records), func(f Failure) bool { return !s.matches(f) || !s.hasText(f) })
	slices.SortFunc(found, func(a, b Failure) int { return cmp.Or(cmp.Compare(a.State, b.State), b.FailedAt.Compare(a.FailedAt)) })
	return found, err
}

func (in *Inspector) followFailures(ctx context.Context, all []Failure) error {
	links := make([][]SagaLink, len(all))
	for i, f := range all {
		links[i] = f.Sagas
	}
	return in.follow(ctx, links)
}

func (s Saga) subject() failures.Saga {
	return failures.Saga{Service: s.Service, Name: s.Name, Instance: ledger.Escape(s.Key)}
}

// Blocker returns the failure that holds the run up most, or nil.
func (s Saga) Blocker() *Failure {
	for i, f := range s.Failures {
		if slices.ContainsFunc(f.Sagas, func(l SagaLink) bool { return l.Is(s.subject()) && (l.Run == "" || l.Run == s.run) }) {
			return &s.Failures[i]
		}
	}
	return nil
}

// withFailures counts a run as stuck behind a poison message, or one that has been
// failing for as long as a run may stand still.
func (in *Inspector) withFailures(ctx context.Context, s Saga, stuckAfter time.Duration) (_ []Saga, err error) {
	s.Failures, err = in.failures(ctx, Selector{SagaService: s.Service, SagaName: s.Name, SagaKey: s.Key}, mostOfASaga)
	// A compensating run waits only for its undo, and says itself when that fails for good.
	if f := s.Blocker(); f != nil && s.Status == sagas.Running && (f.IsPoisoned() || s.Stuck != "" || time.Since(f.Since) >= stuckAfter) {
		s.Stuck = f.Summary()
	}
	return []Saga{s}, err
}
