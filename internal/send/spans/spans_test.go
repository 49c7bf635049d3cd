package spans

import (
	"testing"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

func TestSendingOutsideATraceAllocatesNothing(t *testing.T) {
	sends, outcomes := []collect.Send{{Kind: collect.ToService, To: "orders", Envelope: &envelope.Envelope{}}}, []error{nil}
	allocations := testing.AllocsPerRun(100, func() {
		_, sending := StartSending(t.Context(), sends)
		sending.End(outcomes)
	})
	if allocations != 0 {
		t.Errorf("a send made %v allocations for its span", allocations)
	}
}
