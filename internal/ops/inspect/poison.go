package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/backlog"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/transport"
)

// Progress is told how far long work has come. It may be nil.
type Progress func(queue string, done, total int)

// Report tells it.
func (p Progress) Report(queue string, done, total int) {
	if p != nil {
		p(queue, done, max(done, total))
	}
}

// Listing is the result of a look at poison queues.
type Listing struct {
	// Messages has the latest failure first. Each has a Failure.
	Messages []Message `json:"messages"`
	// Unseen counts those past the read limit, or leased by someone else.
	Unseen int `json:"unseen"`
	// Unrecorded counts those that a quick look passed over because they have no record.
	Unrecorded int `json:"unrecorded"`
}

// Poison returns the selected poison messages, and leaves them in their queues.
func (in *Inspector) Poison(ctx context.Context, s Selector, progress Progress) (Listing, error) {
	d, chosen, err := in.choose(ctx, s.Services)
	if err != nil {
		return Listing{}, err
	}
	search := &poisonSearch{Inspector: in, Selector: s, directory: d, chosen: chosen, progress: progress, ids: map[string]bool{}, readers: map[string]string{}}
	for _, id := range s.IDs {
		search.ids[id] = true
	}
	var queues []string
	for _, service := range chosen {
		if queue := d.poisonQueue(service); search.readers[queue] == "" && (s.Queue == "" || s.Queue == queue) {
			search.readers[queue], queues = service, append(queues, queue)
		}
	}
	if err := search.lookUp(ctx); err != nil {
		return Listing{}, err
	}
	parts, err := each(ctx, queues, search.inQueue)
	all := Listing{Messages: []Message{}}
	for _, part := range parts {
		all.Messages = append(all.Messages, part.Messages...)
		all.Unseen, all.Unrecorded = all.Unseen+part.Unseen, all.Unrecorded+part.Unrecorded
	}
	slices.SortFunc(all.Messages, func(a, b Message) int {
		return cmp.Or(b.Failure.Time.Compare(a.Failure.Time), strings.Compare(a.ID, b.ID))
	})
	return all, err
}

// poisonSearch is one call of Poison.
type poisonSearch struct {
	*Inspector
	Selector
	directory directory
	chosen    []string
	progress  Progress
	ids       map[string]bool
	// readers has a service of each queue that is searched.
	readers map[string]string
	// found is what the records tell, if the selector is indexed.
	found []failures.Record
}

// wants leaves out the text.
func (s *poisonSearch) wants(m Message) bool {
	// A shared queue also holds what belongs to services that were not chosen.
	isOthers := len(s.Selector.Services) > 0 && s.directory[m.Service] == m.Queue && !slices.Contains(s.chosen, m.Service)
	return !isOthers && (len(s.ids) == 0 || s.ids[m.ID] || s.ids[m.Ref]) && s.matches(m.AsFailure())
}

func (s *poisonSearch) inQueue(ctx context.Context, queue string) (part Listing, err error) {
	counts, err := backlog.Count(ctx, s.backend, queue)
	if err != nil || counts.Total == 0 {
		return part, err
	}
	part, isEnough, err := s.fromRecords(ctx, queue, counts.Total)
	if err == nil && !isEnough {
		part, err = s.fromQueue(ctx, queue)
	}
	if err == nil && s.Text != "" {
		part.Messages, err = s.withText(ctx, part.Messages)
	}
	return part, err
}

func (s *poisonSearch) fromQueue(ctx context.Context, queue string) (part Listing, err error) {
	blobUsers, isSeen := map[string]*atomic.Int64{}, map[string]bool{}
	part.Unseen, err = s.look(ctx, queue, cmp.Or(s.ReadLimit, math.MaxInt), s.progress, func(delivery transport.Delivery) {
		m := s.readPoison(s.directory, queue, s.readers[queue], delivery)
		if ref := m.envelope.DataRef; m.envelope.InBlob() {
			blobUsers[ref] = cmp.Or(blobUsers[ref], new(atomic.Int64))
			m.blobUsers = blobUsers[ref]
			m.blobUsers.Add(1)
		}
		if isSeen[m.Ref] = true; s.wants(m) {
			part.Messages = append(part.Messages, m)
		}
	})
	if err != nil || part.Unseen == 0 || !s.IsQuick || s.ReadLimit == 0 {
		return part, err
	}
	// A queue is read from its oldest message on, and the latest matter most.
	latest, err := s.latestRecords(ctx, queue)
	for _, r := range latest {
		if m, isWhole := s.messageOf(r); isWhole && !isSeen[r.Ref] && s.wants(m) {
			part.Messages, part.Unseen = append(part.Messages, m), max(part.Unseen-1, 0)
		}
	}
	return part, err
}

// withText opens a body only if the rest of its message lacks the text.
func (s *poisonSearch) withText(ctx context.Context, messages []Message) ([]Message, error) {
	var kept []Message
	for _, m := range messages {
		if !s.hasText(m.AsFailure()) {
			_, body, err := bodies.Open(ctx, s.backend, m.envelope)
			if err != nil && m.envelope.InBlob() && !m.envelope.IsSealed() && !IsBodyGone(err) {
				return nil, err
			}
			if !bodyHas(body, s.Text) {
				continue
			}
		}
		kept = append(kept, m)
	}
	return kept, nil
}

// look shows every message of a queue once, by a peek if that reaches them all.
func (in *Inspector) look(ctx context.Context, queue string, limit int, progress Progress, see func(transport.Delivery)) (unseen int, err error) {
	counts, err := backlog.Count(ctx, in.backend, queue)
	if err != nil || counts.Total == 0 {
		return 0, err
	}
	wanted := min(counts.Total, limit)
	if peeker, peeks := in.backend.Transport.(transport.Peeker); peeks {
		head, err := peeker.Peek(ctx, in.backend.Queue(queue), min(counts.Total+browse.BatchSize, limit))
		if err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
			return 0, err
		}
		if len(head) >= wanted {
			for _, d := range head {
				see(d)
			}
			return max(counts.Total-len(head), 0), nil
		}
	}
	done := 0
	unseen, err = in.Sweep(ctx, queue, wanted, func(s *browse.Sweeper, batch []transport.Delivery) bool {
		s.Hold(batch...)
		for _, d := range batch {
			see(d)
		}
		done += len(batch)
		progress.Report(queue, done, counts.Total)
		return true
	})
	if errors.Is(err, transport.ErrQueueNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("reading %s: %w", in.backend.Queue(queue), err)
	}
	return unseen, nil
}

const setAside = "the host or the broker set the message aside and left no reason: see its logs"

func (in *Inspector) readPoison(d directory, queue, reader string, delivery transport.Delivery) Message {
	m := in.read(queue, delivery)
	if m.Failure == nil {
		m.Failure = &envelope.Failure{Error: cmp.Or(delivery.DeadLettered, setAside), Time: delivery.EnqueuedAt}
		for name, h := range m.envelope.Progress.Handlers {
			if h.Done {
				m.Failure.Done = append(m.Failure.Done, name)
			}
		}
		slices.Sort(m.Failure.Done)
	}
	m.Service = d.owner(m, reader)
	why := *m.Failure
	why.Service = m.Service
	m.Cause, m.Sagas = failures.CauseOf(m.Service, m.Type, why.Handler, why.Error), linksTo(failures.SagasOf(m.envelope, why))
	return m
}

func (d directory) isPoisonQueue(queue string) bool { return len(d.usersOf(queue)) > 0 }

func (d directory) usersOf(queue string) []string {
	return slices.DeleteFunc(d.services(), func(service string) bool { return d[service] != queue })
}

// owner returns the service that a poison message goes back to, or "" if it is
// in a shared queue and does not say.
func (d directory) owner(m Message, reader string) string {
	said := m.Failure.Service
	if folded, err := names.Service("", said); err != nil || folded != said {
		if len(d.usersOf(m.Queue)) > 1 {
			return ""
		}
		return reader
	}
	// An operator who gave no prefix sees "staging-orders", whose messages say
	// "orders". They must not go to the other environment's service of that name.
	if strings.HasSuffix(reader, "-"+said) && d[said] != m.Queue {
		return reader
	}
	return said
}
