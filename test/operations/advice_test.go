package operations

import (
	"context"
	"slices"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/transport"
)

type riskyQueues struct{ transport.Transport }

func (riskyQueues) QueueWarnings(_ context.Context, queue string) ([]string, error) {
	return []string{queue + " is risky"}, nil
}

func TestTheDoctorAsksAboutEachServicesQueue(t *testing.T) {
	b := backend.New(riskyQueues{memory.NewTransport()}, nil, nil)
	defer b.Close()
	checks := inspect.New(seam.Open(b), "orders").Doctor(t.Context())
	if !slices.Contains(checks, inspect.Check{Name: "settings", Level: inspect.Warning, Detail: "orders is risky"}) {
		t.Errorf("got %+v", checks)
	}
}
