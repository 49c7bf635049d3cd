package collect

import (
	"testing"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

func TestPassingATraceOnAllocatesNothing(t *testing.T) {
	var in, out envelope.Envelope
	in.TraceParent, in.TraceState = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01", "shop=1"
	c := &Collector{In: &Incoming{Envelope: &in}}
	c.SetContext(t.Context())
	if allocations := testing.AllocsPerRun(100, func() { c.continueTrace(&out) }); allocations != 0 {
		t.Errorf("a send made %v allocations for its trace", allocations)
	}
	if out.TraceParent != in.TraceParent || out.TraceState != in.TraceState {
		t.Errorf("the trace became %q with %q", out.TraceParent, out.TraceState)
	}
}
