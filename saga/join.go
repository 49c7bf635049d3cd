package saga

import (
	"fmt"
	"reflect"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/sagas"
)

// Joined is what a join's step is told. It may gain fields.
type Joined struct {
	Name      string
	Succeeded int
	// Failed has the first 1,000 of the parts that failed, in the order of their forks,
	// and FailedCount counts them all. [Reader.Parts] lists the rest.
	Failed      []FailedPart
	FailedCount int
}

// FailedPart is a part that went to a poison queue or expired, or whose run was aborted
// or terminated. ID and Type are the forked message's, Service is where it failed, and
// Error holds up to 2 KiB of the reason.
type FailedPart struct{ ID, Type, Service, Error string }

// Fork sends msg as one part of a join, which it opens unless it is open. The part
// ends when its handlers have returned nil or, if it starts a saga, when that run
// ends. Such a run is this one's child, and [Instance.Abort] aborts it too. Each part
// begins a conversation, as with [bus.NewConversation].
//
// It fails as [bus.Bus.Send] does, if the saga has no [OnJoin] of that name, and for
// other formats such as [bus.Plain], since the join must hear how the part ended.
func (s *Instance[D]) Fork(join string, msg any, service string, opts ...bus.Option) error {
	return seam.Open(s.Bus).Fork(join, msg, service, collect.Apply(opts))
}

// OpenJoin opens a join unless it is open, so that its step runs even if nothing is
// forked. It fails if the saga has no [OnJoin] of that name.
func (s *Instance[D]) OpenJoin(join string) error { return seam.Open(s.Bus).OpenJoin(join) }

// OnJoin adds the step that runs once when every part of a join has ended, and the run
// has handled every reply that those parts sent it. Until then the join is open, and any
// step may add parts. After that, [Instance.Fork] opens a new join of the same name.
// A name is up to 100 bytes of text.
func OnJoin[D any](d *Definition[D], join string, step Step[D, Joined], opts ...StepOption) {
	switch err := collect.CheckJoinName(join); {
	case err != nil:
		d.wiring.Fail(fmt.Errorf("the saga %s: %w", d.engine.Name, err))
	case d.engine.Joins[join]:
		d.wiring.Fail(fmt.Errorf("the saga %s has two steps for the join %q: give each OnJoin its own name", d.engine.Name, join))
	case step == nil:
		d.fail("the step for %s is nil: pass one", reflect.TypeFor[Joined]())
	default:
		d.engine.Joins[join] = true
		d.wiring.AddOwnRoute(envelope.TypeJoined+join, d.route(&sagas.Step{Kind: sagas.Joined, Joined: joinedOf, Run: erase(step)}, opts))
	}
}

func joinedOf(j sagas.Join, failed []sagas.Part) any {
	joined := Joined{Name: j.Name, Succeeded: j.Succeeded, FailedCount: j.Failed}
	for _, p := range failed {
		joined.Failed = append(joined.Failed, FailedPart{ID: p.ID, Type: p.Type, Service: p.Service, Error: p.Error})
	}
	return joined
}
