package dashboard

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// trace shows a conversation or, given a key, that saga's part.
func (s *site) trace(ctx context.Context, q url.Values) (page, error) {
	var data struct {
		inspect.Trace
		Part       *inspect.Saga
		Diagram    diagram
		Sagas      []inspect.Saga
		Failures   []inspect.Failure
		HasHistory bool
	}
	query := inspect.TraceQuery{CorrelationID: q.Get("id"), Before: q.Get("before")}
	failed := inspect.Selector{CorrelationID: query.CorrelationID}
	if q.Has("key") {
		saga, err := s.sagaIn(ctx, q)
		if err != nil {
			return page{}, err
		}
		query.Saga, data.Part, failed = &saga, &saga, inspect.Selector{SagaService: saga.Service, SagaName: saga.Name, SagaKey: saga.Key}
	}
	var historyErr, traceErr, err error
	data.HasHistory, historyErr = s.inspector.HasHistory(ctx)
	data.Trace, traceErr = s.inspector.Trace(ctx, query)
	data.Failures, err = s.inspector.Failures(ctx, failed)
	if err = cmp.Or(historyErr, traceErr, err); err != nil {
		return page{}, err
	}
	switch {
	case len(data.Runs) > 0:
		data.Sagas, err = s.inspector.SagasOf(ctx, data.Trace)
	case data.Part != nil:
		data.Sagas = []inspect.Saga{*data.Part}
	case query.CorrelationID != "" && s.inspector.Backend().HasStore():
		var found inspect.SagaPage
		found, err = s.inspector.Sagas(ctx, inspect.SagaQuery{CorrelationID: query.CorrelationID})
		data.Sagas = found.Sagas
	}
	data.Diagram = draw(data.Trace)
	// Without history, each refresh would read the whole index of sagas.
	return page{Template: "trace", Title: "Conversation", Data: data, IsLive: data.HasHistory && query.Before == ""}, err
}

// find leads straight to a saga or a conversation that is the one answer.
func (s *site) find(ctx context.Context, text string) (page, error) {
	text = strings.TrimSpace(text)
	found, err := s.inspector.Find(ctx, text, readLimit, nil)
	switch {
	case err != nil:
		return page{}, err
	case len(found.Sagas) == 1 && found.Sagas[0].Key == text:
		return page{redirect: link("saga", "service", found.Sagas[0].Service, "saga", found.Sagas[0].Name, "key", text)}, nil
	case found.HasRuns && len(found.Sagas) == 0:
		return page{redirect: link("trace", "id", text)}, nil
	}
	const most = 50
	failed := found.Retrying
	for _, m := range found.Poison[:min(len(found.Poison), most)] {
		failed = append(failed, m.AsFailure())
	}
	return page{Template: "found", Title: "Search", Data: struct {
		inspect.Found
		Text     string
		Failures []inspect.Failure
		IsCut    bool
	}{found, text, failed, len(found.Poison) > most}}, nil
}
