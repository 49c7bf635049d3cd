package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/backlog"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/transport"
)

// directory maps each known service to its poison queue. Neither name has the
// environment's prefix.
type directory map[string]string

func (d directory) services() []string { return slices.Sorted(maps.Keys(d)) }

func (d directory) poisonQueue(service string) string {
	return cmp.Or(d[service], service+names.PoisonSuffix)
}

// recorded returns the services of the catalog and those that the user named.
func (in *Inspector) recorded(ctx context.Context) (directory, error) {
	if in.backend.Err != nil {
		return nil, in.backend.Err
	}
	announced, err := catalog.List(ctx, in.backend)
	if err != nil {
		return nil, fmt.Errorf("reading the list of services: %w", err)
	}
	d := directory{}
	for _, s := range announced {
		d[s.Name] = s.PoisonQueue
	}
	for _, named := range in.named {
		name, poisonQueue, _ := strings.Cut(named, "=")
		if name, err = in.serviceName(name); err != nil {
			return nil, err
		}
		d[name] = cmp.Or(strings.TrimSpace(poisonQueue), d.poisonQueue(name))
	}
	return d, nil
}

// discover adds the services that the transport's list of queues shows.
func (in *Inspector) discover(ctx context.Context) (directory, error) {
	d, err := in.recorded(ctx)
	lister, lists := in.backend.Transport.(transport.Lister)
	if err != nil || !lists {
		return d, err
	}
	prefix := in.backend.Queue("")
	queues, err := lister.Queues(ctx, prefix)
	if err != nil {
		if len(in.named) > 0 && ctx.Err() == nil {
			return d, nil // naming them is the way round a role that may not list
		}
		return nil, fmt.Errorf("listing the queues (if this account may not, name the services instead): %w", err)
	}
	custom := slices.Collect(maps.Values(d))
	for _, queue := range queues {
		queue = strings.TrimPrefix(queue, prefix)
		name := strings.TrimSuffix(queue, names.PoisonSuffix)
		if folded, err := in.serviceName(name); err == nil && folded == name && !slices.Contains(custom, queue) {
			d[name] = d.poisonQueue(name)
		}
	}
	return d, nil
}

// Names returns the names of all services, sorted.
func (in *Inspector) Names(ctx context.Context) ([]string, error) {
	d, err := in.discover(ctx)
	return d.services(), err
}

// ListsQueues reports whether services are found without being recorded or named.
func (in *Inspector) ListsQueues() bool {
	_, lists := in.backend.Transport.(transport.Lister)
	return lists
}

// Service is a service's queue and its poison queue.
type Service struct {
	Name string `json:"service"`
	// Messages counts the whole queue, and Hidden those of them that are delayed
	// or being handled. Hidden is nil where the server does not tell.
	Messages int  `json:"messages"`
	Hidden   *int `json:"hidden"`
	Load
	// IsUnread means that the queue has messages and has never had a reader.
	IsUnread bool `json:"neverRead,omitempty"`
	// Retrying counts the messages that have failed and will be tried again.
	Retrying int `json:"retrying"`
	// Poison counts PoisonQueue, which services may share.
	Poison      int    `json:"poison"`
	PoisonQueue string `json:"poisonQueue"`
}

// Services returns the counts of the given services or, given none, of all.
func (in *Inspector) Services(ctx context.Context, only ...string) ([]Service, error) {
	d, chosen, err := in.choose(ctx, only)
	if err != nil {
		return nil, err
	}
	return each(ctx, chosen, func(ctx context.Context, name string) (Service, error) {
		s := Service{Name: name, PoisonQueue: d.poisonQueue(name)}
		inputErr := in.measure(ctx, &s)
		poison, poisonErr := backlog.Count(ctx, in.backend, s.PoisonQueue)
		s.Poison = poison.Total
		return s, cmp.Or(inputErr, poisonErr, in.addTrouble(ctx, &s))
	})
}

func (in *Inspector) addTrouble(ctx context.Context, s *Service) error {
	tallies, err := failures.Tallies(ctx, in.backend, failures.Retrying, s.Name)
	for _, t := range tallies {
		s.Retrying += t.Count
	}
	// Whoever has failed has read.
	if err == nil && s.Messages > 0 && s.Retrying == 0 && (s.Poison == 0 || s.PoisonQueue != s.Name+names.PoisonSuffix) {
		s.IsUnread, err = catalog.IsUnread(ctx, in.backend, s.Name)
	}
	return err
}

// NeverRead is what to tell of a service that [Service.IsUnread].
const NeverRead = "never had a reader: the name is mistyped, or the service has not started"

// choose folds the names that the user gave, and refuses one that is a typo.
// Given none, it chooses all.
func (in *Inspector) choose(ctx context.Context, only []string) (directory, []string, error) {
	if len(only) == 0 {
		d, err := in.discover(ctx)
		return d, d.services(), err
	}
	d, err := in.recorded(ctx)
	if err != nil {
		return nil, nil, err
	}
	chosen, err := each(ctx, only, func(ctx context.Context, name string) (string, error) {
		name, err := in.serviceName(name)
		if err != nil || d[name] != "" {
			return name, err
		}
		for _, queue := range []string{name, d.poisonQueue(name)} {
			if _, err := in.backend.Transport.Count(ctx, in.backend.Queue(queue)); !errors.Is(err, transport.ErrQueueNotFound) {
				return name, err
			}
		}
		return "", in.noQueue(name)
	})
	slices.Sort(chosen)
	return d, slices.Compact(chosen), err
}

func (in *Inspector) noQueue(name string) error {
	return NotFound("there is no queue %q: check the name, the prefix and the back end", in.backend.Queue(name))
}

// Subscriptions returns those of a topic or, given "", all, sorted by topic.
func (in *Inspector) Subscriptions(ctx context.Context, topic string) (found []topics.Subscription, err error) {
	if err := cmp.Or(in.backend.Err, in.backend.NeedStore()); err != nil {
		return nil, err
	}
	if topic == "" {
		found, err = topics.All(ctx, in.backend)
	} else if topic, err = names.Topic(topic); err == nil {
		found, err = topics.Of(ctx, in.backend, topic)
	} else {
		return nil, Invalid("%w", err)
	}
	slices.SortFunc(found, func(a, b topics.Subscription) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), strings.Compare(a.Service, b.Service))
	})
	return append([]topics.Subscription{}, found...), err
}
