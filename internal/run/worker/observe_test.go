package worker

import (
	"context"
	"testing"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

func TestARunWithNoObserversAllocatesNothingForThem(t *testing.T) {
	runs := 0
	m := &message{Worker: &Worker{}, env: &envelope.Envelope{}}
	a := &Attempt{Worker: m.Worker, Route: &Route{Run: func(context.Context, *Attempt) error {
		runs++
		return nil
	}}}
	allocations := testing.AllocsPerRun(100, func() {
		m.noticeDelivery(t.Context())
		_ = m.observed(t.Context(), a, envelope.Handler{})
	})
	if allocations != 0 || runs == 0 {
		t.Errorf("%d runs made %v allocations each", runs, allocations)
	}
}
