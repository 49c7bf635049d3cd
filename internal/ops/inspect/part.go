package inspect

import (
	"context"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/failures"
)

// One conversation can hold thousands of sagas, such as the orders of an import, and one
// saga can take part in many conversations. A key's part is its steps and what they caused.

// partOf returns a key's latest steps in full, and its whole part in outline, both
// oldest first. If reach is positive, it bounds the runs read from each conversation.
func (in *Inspector) partOf(ctx context.Context, s Saga, reach int) (steps, part []history.Record, err error) {
	const mostConversations = 50
	key := s.subject()
	if steps, err = history.Instance(ctx, in.backend, key.Service, key.Name, key.Instance, 0); err != nil {
		return nil, nil, err
	}
	var ids []string
	for _, step := range slices.Backward(steps) {
		if id := step.Message.CorrelationID; !slices.Contains(ids, id) && len(ids) < mostConversations {
			ids = append(ids, id)
		}
	}
	parts, err := each(ctx, ids, func(ctx context.Context, id string) ([]history.Record, error) {
		runs, err := in.outlines(ctx, id, reach)
		return causedBy(key, runs), err
	})
	part = oldestFirst(slices.Concat(append(parts, steps)...))
	return steps, slices.CompactFunc(part, func(a, b history.Record) bool { return a.ID == b.ID }), err
}

// oldestFirst relies on a record's ID, which counts time down.
func oldestFirst(runs []history.Record) []history.Record {
	slices.SortFunc(runs, func(a, b history.Record) int { return strings.Compare(b.ID, a.ID) })
	return runs
}

// outlines returns a conversation's runs without their bodies, sends and logs, oldest first.
func (in *Inspector) outlines(ctx context.Context, correlationID string, reach int) (all []history.Record, err error) {
	const pageSize = 1000
	for before := ""; reach <= 0 || len(all) < reach; {
		page, err := history.Page(ctx, in.backend, correlationID, before, pageSize)
		if err != nil {
			return nil, err
		}
		for _, r := range page {
			r.Message.Body, r.Saga.Data, r.Sends, r.Logs = history.Content{}, history.Content{}, nil, nil
			all = append(all, r)
		}
		if len(page) < pageSize {
			break
		}
		before = page[0].ID
	}
	return oldestFirst(all), nil
}

func (in *Inspector) inFull(ctx context.Context, outlines []history.Record) ([]history.Record, error) {
	return each(ctx, outlines, func(ctx context.Context, outline history.Record) (history.Record, error) {
		whole, err := history.Load(ctx, in.backend, outline.Message.CorrelationID, outline.ID)
		if whole == nil || err != nil {
			return outline, err
		}
		return *whole, nil
	})
}

func instanceOf(r history.Record) failures.Saga {
	return failures.Saga{Service: r.Service, Name: r.Saga.Name, Instance: r.Saga.Instance}
}

// causedBy returns the runs that are a key's steps or descend from them. The descent
// stops at a saga that was there before, such as the one that started all the keys.
func causedBy(key failures.Saga, runs []history.Record) (part []history.Record) {
	// A run names only the message behind its own, and an event has handlers in many
	// services. The source tells whose send it was.
	type sender struct{ service, messageID string }
	var reached []int
	caused, isEarlier := map[sender][]int{}, map[failures.Saga]bool{}
	for i, r := range runs {
		if instanceOf(r) == key {
			reached = append(reached, i)
			continue
		}
		from := sender{r.Message.Source, r.Message.CausationID}
		if caused[from] = append(caused[from], i); len(reached) == 0 && r.Saga.Name != "" {
			isEarlier[instanceOf(r)] = true
		}
	}
	for next := 0; next < len(reached); next++ {
		r := runs[reached[next]]
		if from := (sender{r.Service, r.Message.ID}); !isEarlier[instanceOf(r)] {
			reached = append(reached, caused[from]...)
			delete(caused, from)
		}
	}
	slices.Sort(reached)
	for _, i := range reached {
		part = append(part, runs[i])
	}
	return part
}

// attemptsOf names the runs of one handler for one message.
type attemptsOf struct{ service, messageID, handler string }

// latestAttempts returns a look-up of the last run that followed one. A message that
// reached no handler is followed by a run of any.
func latestAttempts(runs []history.Record) func(history.Record) history.Record {
	latest := map[attemptsOf]history.Record{}
	for _, r := range runs {
		latest[attemptsOf{r.Service, r.Message.ID, r.Handler}], latest[attemptsOf{r.Service, r.Message.ID, ""}] = r, r
	}
	return func(r history.Record) history.Record { return latest[attemptsOf{r.Service, r.Message.ID, r.Handler}] }
}

// failuresAmong returns the runs of a key's part, other than its steps, that were
// poisoned, or that failed and have not been tried again.
func failuresAmong(part []history.Record, key failures.Saga) (failed []history.Record) {
	latest := latestAttempts(part)
	for _, r := range part {
		isOpen := latest(r).ID == r.ID && (r.Outcome == worker.Failed || r.Outcome == worker.Waiting && r.Error != "")
		if instanceOf(r) != key && (r.Outcome == worker.Poisoned || isOpen) {
			failed = append(failed, r)
		}
	}
	return failed
}
