package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

type serviceRow struct {
	inspect.Service
	inspect.Rates
}

type overview struct {
	Rows                    []serviceRow
	Due, Retrying, Poison   int
	HandledPerMinute        float64
	Latest                  []history.Record
	HasHistory, ListsQueues bool
	// HidesDue means that the back end does not tell, and Due counts all messages.
	HidesDue bool
}

func (s *site) overview(ctx context.Context, only ...string) (o overview, err error) {
	services, err := s.inspector.Services(ctx, only...)
	if err != nil {
		return o, err
	}
	rates := make([]inspect.Rates, len(services))
	if o.HasHistory, err = s.inspector.HasHistory(ctx); o.HasHistory {
		rates, err = s.inspector.Rates(ctx, services)
	}
	if err != nil {
		return o, err
	}
	isCounted := map[string]bool{}
	for i, service := range services {
		o.Rows, o.Latest = append(o.Rows, serviceRow{service, rates[i]}), append(o.Latest, rates[i].Latest...)
		due := cmp.Or(service.Due, &service.Messages)
		o.Due, o.HandledPerMinute = o.Due+*due, o.HandledPerMinute+rates[i].HandledPerMinute
		o.Retrying, o.HidesDue = o.Retrying+service.Retrying, o.HidesDue || service.Due == nil && service.Messages > 0
		if !isCounted[service.PoisonQueue] {
			isCounted[service.PoisonQueue], o.Poison = true, o.Poison+service.Poison
		}
	}
	slices.SortFunc(o.Latest, func(a, b history.Record) int { return b.Start.Compare(a.Start) })
	o.Latest, o.ListsQueues = o.Latest[:min(len(o.Latest), 10)], s.inspector.ListsQueues()
	return o, nil
}

func (s *site) services(ctx context.Context) (page, error) {
	o, err := s.overview(ctx)
	return page{Template: "services", Title: "Services", Tab: "services", Data: o, IsLive: true}, err
}

func (s *site) service(ctx context.Context, q url.Values) (page, error) {
	const pageSize = 50
	var data struct {
		overview
		Runs  []history.Record
		Older string
		Head  []inspect.Detail
	}
	var err error
	if data.overview, err = s.overview(ctx, q.Get("service")); err != nil {
		return page{}, err
	}
	name, peeks := data.Rows[0].Name, q.Has("peek")
	if data.Runs, err = s.inspector.Runs(ctx, name, q.Get("before"), pageSize); len(data.Runs) == pageSize {
		data.Older = data.Runs[pageSize-1].ID
	}
	// Only on request, and not live: RabbitMQ moves what is peeked to the back.
	if peeks && err == nil {
		data.Head, err = s.inspector.Peek(ctx, name, 10)
	}
	return page{Template: "service", Title: name, Tab: "services", Data: data, IsLive: !peeks && !q.Has("before")}, err
}

func (s *site) sagas(ctx context.Context, q url.Values) (page, error) {
	query := inspect.SagaQuery{Service: q.Get("service"), Key: strings.TrimSpace(q.Get("q")), Status: q.Get("status"), Cursor: q.Get("cursor")}
	if query.Status == "stuck" {
		query.Status, query.OnlyStuck = "", true
	}
	found, err := s.inspector.Sagas(ctx, query)
	var failed []inspect.Failure
	if err == nil && query.Key != "" && len(found.Sagas) == 0 {
		failed, err = s.inspector.Failures(ctx, inspect.Selector{SagaService: query.Service, SagaKey: query.Key})
	}
	return page{Template: "sagas", Title: "Sagas", Tab: "sagas", Data: struct {
		inspect.SagaPage
		Failures []inspect.Failure
		Statuses []string
	}{found, failed, []string{"", "running", "stuck", "compensating", "completed", "aborted", "terminated"}}}, err
}

// sagaIn returns the saga that a query names.
func (s *site) sagaIn(ctx context.Context, q url.Values) (inspect.Saga, error) {
	found, err := s.inspector.SagasByKey(ctx, q.Get("service"), q.Get("saga"), q.Get("key"))
	if len(found) == 0 || err != nil {
		return inspect.Saga{}, cmp.Or(err, inspect.NotFound("no saga has the key %.80q: it has not started, or it ended before the retention period", q.Get("key")))
	}
	return found[0], nil
}

func (s *site) saga(ctx context.Context, q url.Values) (page, error) {
	saga, err := s.sagaIn(ctx, q)
	if errors.Is(err, inspect.ErrNotFound) && q.Get("key") != "" {
		// Its starter may have failed.
		if failed, _ := s.inspector.Failures(ctx, inspect.Selector{SagaService: q.Get("service"), SagaName: q.Get("saga"), SagaKey: q.Get("key")}); len(failed) > 0 {
			return page{redirect: link("failures", "key", q.Get("key"), "saga", q.Get("saga"), "owner", q.Get("service"))}, nil
		}
	}
	if err != nil {
		return page{}, err
	}
	if saga, err = s.inspector.WithFamily(ctx, saga); err != nil {
		return page{}, err
	}
	steps, err := s.inspector.Timeline(ctx, saga)
	return page{Template: "saga", Title: saga.Name + " " + inspect.ShortKey(saga.Key), Tab: "sagas", IsLive: true, Data: struct {
		inspect.Saga
		Steps []inspect.Step
	}{saga, steps}}, err
}
