package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/failures"
)

// Retries is a group of messages that keep failing in the same way, and have attempts left.
type Retries struct {
	Cause   string `json:"cause"`
	Service string `json:"service"`
	Type    string `json:"type"`
	Handler string `json:"handler,omitempty"`
	// Count is zero if the group is encrypted with a key that is missing here.
	Count int `json:"count"`
	// Since is when the first of them failed, or one before it that has since got through.
	Since       time.Time `json:"since"`
	LastError   string    `json:"lastError"`
	LastFailed  time.Time `json:"lastFailed"`
	NextAttempt time.Time `json:"nextAttempt,omitzero"`
	// Messages are those whose attempts come next.
	Messages []Failure `json:"messages"`
}

const (
	// mostRetries bounds the groups that are returned, and mostCounted the messages that
	// are counted for one saga or conversation.
	mostRetries = 100
	mostCounted = 1000
)

// Retrying returns the largest groups of messages that are being retried, each with up
// to some messages. Its cost does not depend on how many there are.
func (in *Inspector) Retrying(ctx context.Context, s Selector, some int) (groups []Retries, err error) {
	if in.backend.Err != nil {
		return nil, in.backend.Err
	}
	var services []string
	if len(s.Services) > 0 {
		if _, services, err = in.choose(ctx, s.Services); err != nil {
			return nil, err
		}
	}
	isChosen := func(service string) bool { return services == nil || slices.Contains(services, service) }
	var parts []Retries
	if s.isIndexed() {
		parts, err = in.retryingByIndex(ctx, s)
	} else {
		parts, err = in.retryingByCause(ctx, s, isChosen, some)
	}
	if err != nil {
		return nil, err
	}
	groups = merge(slices.DeleteFunc(parts, func(r Retries) bool { return !isChosen(r.Service) }), some)
	var shown []Failure
	for _, g := range groups {
		shown = append(shown, g.Messages...)
	}
	return groups, in.followFailures(ctx, shown)
}

func retriesOf(latest Failure, count int, since time.Time, messages []Failure) Retries {
	return Retries{
		Cause: latest.Cause, Service: latest.Service, Type: latest.Type, Handler: latest.Handler,
		Count: count, Since: since, LastError: latest.Error, LastFailed: latest.FailedAt, Messages: messages,
	}
}

func (in *Inspector) retryingByIndex(ctx context.Context, s Selector) (parts []Retries, err error) {
	found, err := in.failures(ctx, s, mostCounted)
	for _, f := range found {
		if !f.IsPoisoned() {
			parts = append(parts, retriesOf(f, 1, f.Since, []Failure{f}))
		}
	}
	return parts, err
}

// retryingByCause matches a text against each cause's latest failure.
func (in *Inspector) retryingByCause(ctx context.Context, s Selector, isChosen func(string) bool, some int) ([]Retries, error) {
	tallies, err := failures.Tallies(ctx, in.backend, failures.Retrying, "")
	if err != nil {
		return nil, err
	}
	latest := func(t failures.Tally) Failure { return failuresOf([]failures.Record{t.Latest})[0] }
	tallies = slices.DeleteFunc(tallies, func(t failures.Tally) bool {
		f := latest(t)
		return !isChosen(f.Service) || !s.matches(f) || !containsFold(f.Error, s.Text) && !containsFold(f.Type, s.Text)
	})
	slices.SortStableFunc(tallies, func(a, b failures.Tally) int { return cmp.Compare(b.Count, a.Count) })
	return each(ctx, tallies[:min(len(tallies), mostRetries)], func(ctx context.Context, t failures.Tally) (Retries, error) {
		next, err := failures.OfCause(ctx, in.backend, t, max(some, 1))
		since := t.Since
		if len(next) > 0 && len(next) >= t.Count {
			since = slices.MinFunc(next, func(a, b failures.Record) int { return a.Since.Compare(b.Since) }).Since
		}
		return retriesOf(latest(t), t.Count, since, failuresOf(next)), err
	})
}

// merge makes one group of the parts of each cause.
func merge(parts []Retries, some int) []Retries {
	groups, positions := []Retries{}, map[string]int{}
	for _, part := range parts {
		i, isKnown := positions[part.Cause]
		if !isKnown {
			positions[part.Cause], groups = len(groups), append(groups, part)
			continue
		}
		g := &groups[i]
		if g.Count, g.Messages = g.Count+part.Count, append(g.Messages, part.Messages...); part.Since.Before(g.Since) {
			g.Since = part.Since
		}
		if part.LastFailed.After(g.LastFailed) {
			g.LastError, g.LastFailed = part.LastError, part.LastFailed
		}
	}
	for i := range groups {
		if g := &groups[i]; len(g.Messages) > 0 {
			slices.SortFunc(g.Messages, func(a, b Failure) int { return a.NextAttempt.Compare(b.NextAttempt) })
			g.NextAttempt, g.Messages = g.Messages[0].NextAttempt, g.Messages[:min(len(g.Messages), some)]
		}
	}
	slices.SortStableFunc(groups, func(a, b Retries) int { return cmp.Compare(b.Count, a.Count) })
	return groups[:min(len(groups), mostRetries)]
}
