package dashboard

import (
	"context"
	"net/url"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/sagas"
)

func (s *site) parts(ctx context.Context, q url.Values) (page, error) {
	saga, err := s.sagaIn(ctx, q)
	if err != nil {
		return page{}, err
	}
	listed, err := s.inspector.Parts(ctx, saga, q.Get("join"), sagas.PartQuery{OnlyFailed: q.Get("only") == "failed", Cursor: q.Get("cursor")})
	return page{Template: "parts", Title: "Parts of " + listed.Join.Name, Tab: "sagas", IsLive: listed.Join.Status == "open", Data: struct {
		inspect.PartPage
		Saga inspect.Saga
	}{listed, saga}}, err
}
