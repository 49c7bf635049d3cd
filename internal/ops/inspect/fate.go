package inspect

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/backlog"
)

// Run is a run from the history, with what has become of its message if it was poisoned.
type Run struct {
	history.Record
	Fate Fate `json:"fate,omitempty"`
	// Failure is the message's record, if its fate is InPoisonQueue or BeingRetried.
	Failure *Failure `json:"failure,omitempty"`
}

// Fate is where a message that was poisoned is now.
type Fate string

// The fates of a poisoned message.
const (
	InPoisonQueue Fate = "in the poison queue"
	BeingRetried  Fate = "being retried"
	SinceHandled  Fate = "retried and handled"
	// Gone is also a retried message that has not been handled yet.
	Gone Fate = "no longer in the poison queue"
	// Untracked has no record, in a queue where others have none either.
	Untracked Fate = "perhaps still in the poison queue"
)

// withFates takes the later attempts from the known runs, which are oldest first.
func (in *Inspector) withFates(ctx context.Context, records, known []history.Record) ([]Run, error) {
	latest := latestAttempts(known)
	runs := make([]Run, len(records))
	var open []*Run
	for i, r := range records {
		switch runs[i].Record = r; {
		case r.Outcome != worker.Poisoned:
		case slices.Contains([]worker.Outcome{worker.Handled, worker.Duplicate, worker.Late, worker.Ignored}, latest(r).Outcome):
			runs[i].Fate = SinceHandled
		default:
			open = append(open, &runs[i])
		}
	}
	_, err := each(ctx, open, func(ctx context.Context, r *Run) (none struct{}, _ error) {
		found, err := in.failures(ctx, Selector{IDs: []string{r.Message.ID}}, mostOfASaga)
		r.Fate = Gone
		if i := slices.IndexFunc(found, func(f Failure) bool { return f.Service == r.Service }); i >= 0 {
			if r.Fate, r.Failure = BeingRetried, &found[i]; found[i].IsPoisoned() {
				r.Fate = InPoisonQueue
			}
		}
		return none, err
	})
	if err != nil {
		return nil, err
	}
	return runs, in.doubtGone(ctx, open)
}

func (in *Inspector) doubtGone(ctx context.Context, runs []*Run) error {
	hasUnrecorded := map[string]bool{}
	for _, r := range runs {
		if r.Fate != Gone {
			continue
		}
		if _, isKnown := hasUnrecorded[r.Service]; !isKnown {
			d, err := in.recorded(ctx)
			if err != nil {
				return err
			}
			counts, err := backlog.Count(ctx, in.backend, d.poisonQueue(r.Service))
			if err != nil {
				return err
			}
			unrecorded, err := in.unrecorded(ctx, d.poisonQueue(r.Service), counts.Total)
			if hasUnrecorded[r.Service] = unrecorded > 0; err != nil {
				return err
			}
		}
		if hasUnrecorded[r.Service] {
			r.Fate = Untracked
		}
	}
	return nil
}

// IsUntracked reports whether only a search of the poison queue can tell the fate.
func (r Run) IsUntracked() bool { return r.Fate == Untracked }
