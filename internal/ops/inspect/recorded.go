package inspect

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/transport"
)

// A poison queue can only be read from its head. The record of a failure holds a copy of
// its message, so a look for a saga, an id or a conversation need not read a long queue.
// Messages that the first release, a host or a broker poisoned have no record.

// shortQueue is cheap enough to read whole, which also finds those that have none.
const shortQueue = 128

// records returns up to limit records, in any state, for a selector that is indexed.
func (in *Inspector) records(ctx context.Context, s Selector, limit int) ([]failures.Record, error) {
	switch {
	case s.SagaKey != "":
		return failures.OfSaga(ctx, in.backend, s.saga(), limit)
	case s.CorrelationID != "":
		return failures.OfConversation(ctx, in.backend, s.CorrelationID, limit)
	}
	found, err := each(ctx, slices.Compact(slices.Sorted(slices.Values(s.IDs))), func(ctx context.Context, id string) ([]failures.Record, error) {
		return failures.OfMessage(ctx, in.backend, id, limit)
	})
	return slices.Concat(found...), err
}

func (s *poisonSearch) lookUp(ctx context.Context) (err error) {
	if s.isIndexed() {
		s.found, err = s.records(ctx, s.Selector, cmp.Or(s.ReadLimit, math.MaxInt))
		s.found = slices.DeleteFunc(s.found, func(r failures.Record) bool { return r.State != failures.Poisoned })
	}
	return err
}

func (s *poisonSearch) messageOf(r failures.Record) (_ Message, isWhole bool) {
	m := s.readPoison(s.directory, r.Queue, s.readers[r.Queue], transport.Delivery{Body: r.Wire})
	m.Ref = r.Ref // the copy may have lost white space
	return m, len(r.Wire) > 0
}

// fromRecords reports false if the queue itself must be read.
func (s *poisonSearch) fromRecords(ctx context.Context, queue string, depth int) (part Listing, isEnough bool, err error) {
	if !s.isIndexed() || depth <= shortQueue || len(s.found) == s.ReadLimit && s.ReadLimit > 0 {
		return part, false, nil
	}
	isFound := map[string]bool{}
	for _, r := range s.found {
		if isFound[r.MessageID] = true; r.Queue != queue {
			continue
		}
		m, isWhole := s.messageOf(r)
		if !isWhole {
			return part, false, nil
		}
		if s.wants(m) {
			part.Messages = append(part.Messages, m)
		}
	}
	if len(s.IDs) > 0 {
		isComplete := !slices.ContainsFunc(s.IDs, func(id string) bool { return !isFound[id] })
		return part, isComplete && (s.Ref == "" || len(part.Messages) > 0), nil
	}
	part.Unrecorded, err = s.unrecorded(ctx, queue, depth)
	return part, part.Unrecorded == 0 || s.IsQuick && len(s.found) > 0, err
}

func (in *Inspector) talliesOf(ctx context.Context, queue string) ([]failures.Tally, error) {
	tallies, err := failures.Tallies(ctx, in.backend, failures.Poisoned, "")
	return slices.DeleteFunc(tallies, func(t failures.Tally) bool { return t.Latest.Queue != queue }), err
}

// unrecorded returns how many of a poison queue's messages have no record.
func (in *Inspector) unrecorded(ctx context.Context, queue string, depth int) (int, error) {
	tallies, err := in.talliesOf(ctx, queue)
	for _, t := range tallies {
		depth -= t.Count
	}
	return max(depth, 0), err
}

// latestRecords returns the latest few of each of the latest causes.
func (s *poisonSearch) latestRecords(ctx context.Context, queue string) ([]failures.Record, error) {
	const mostCauses, mostEach = 20, 25
	if s.isIndexed() {
		return slices.DeleteFunc(slices.Clone(s.found), func(r failures.Record) bool { return r.Queue != queue }), nil
	}
	tallies, err := s.talliesOf(ctx, queue)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(tallies, func(a, b failures.Tally) int { return b.Latest.FailedAt.Compare(a.Latest.FailedAt) })
	found, err := each(ctx, tallies[:min(len(tallies), mostCauses)], func(ctx context.Context, t failures.Tally) ([]failures.Record, error) {
		return failures.OfCause(ctx, s.backend, t, mostEach)
	})
	return slices.Concat(found...), err
}

// AsDelivered returns a listed message with the very envelope that its queue holds.
func (in *Inspector) AsDelivered(listed Message, d transport.Delivery) Message {
	listed.envelope, listed.Sagas = in.read(listed.Queue, d).envelope, slices.Clone(listed.Sagas)
	return listed
}

// WithBlobUsers prepares messages for [Message.ReleaseBlob]. If one with a blob was found
// by its record, its queue has to be read after all.
func (in *Inspector) WithBlobUsers(ctx context.Context, listed []Message) ([]Message, error) {
	listed = slices.Clone(listed)
	lacking := map[string][]string{}
	for _, m := range listed {
		if m.envelope.InBlob() && m.blobUsers == nil {
			lacking[m.Queue] = append(lacking[m.Queue], m.Ref)
		}
	}
	for queue, refs := range lacking {
		search := &poisonSearch{Inspector: in, ids: map[string]bool{}}
		for _, ref := range refs {
			search.ids[ref] = true
		}
		read, err := search.fromQueue(ctx, queue)
		if err != nil {
			return nil, err
		}
		byRef := map[string]Message{}
		for _, m := range read.Messages {
			byRef[m.Ref] = m
		}
		for i, m := range listed {
			if m.Queue == queue && m.blobUsers == nil {
				listed[i].blobUsers = byRef[m.Ref].blobUsers
			}
		}
	}
	return listed, nil
}

// ReleaseBlob notes that the message has left its queue, and reports whether it was the
// last there to name its blob.
func (m Message) ReleaseBlob() bool { return m.blobUsers != nil && m.blobUsers.Add(-1) == 0 }
