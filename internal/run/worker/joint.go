package worker

import (
	"slices"

	"github.com/sagabus/sagabus/internal/send/dispatch"
)

// earlyAck returns the message's lease if a route's commit may acknowledge it. It
// may not while anything that finish does, or another route, still relies on the
// message coming again after a crash.
func (m *message) earlyAck(route *Route) dispatch.Lender {
	lender, canLend := m.Lease.(dispatch.Lender)
	if !canLend || m.mode != Run || !m.needsOnlyAck() {
		return nil
	}
	if p := m.env.Part; p != nil && !p.IsReply { // the commit of a reply's step can stand for its report
		return nil
	}
	if slices.ContainsFunc(m.routes(), func(r *Route) bool { return r != route && !m.env.Progress.Handlers[r.Name].Done }) {
		return nil
	}
	return lender
}
