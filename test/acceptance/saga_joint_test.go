package acceptance

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// jointTap passes the commits that carry messages through a function.
type jointTap struct {
	transport.Transport
	transport.Joiner
	around func(msgs []transport.Message, commit func() error) error
}

func (j jointTap) Commit(ctx context.Context, s persistence.Store, joint transport.Joint) (versions []persistence.Version, err error) {
	if len(joint.Messages) == 0 {
		return j.Joiner.Commit(ctx, s, joint)
	}
	err = j.around(joint.Messages, func() (err error) {
		versions, err = j.Joiner.Commit(ctx, s, joint)
		return err
	})
	return versions, err
}

func aroundJointCommits(r *rig.Rig, around func(msgs []transport.Message, commit func() error) error) *handlers.HandlersContainer {
	b := *seam.Open(r.Open())
	b.Transport = jointTap{b.Transport, b.Transport.(transport.Joiner), around}
	return r.Container("orders", handlers.WithBackend(seam.Wrap[backend.Backend](&b)))
}

func TestAJointCommitWithALostResponseSendsOnce(t *testing.T) {
	r := rig.On(t, "sqlite")
	var commits atomic.Int32
	c := aroundJointCommits(r, func(_ []transport.Message, commit func() error) error {
		if err := commit(); commits.Add(1) > 1 {
			return err
		}
		return rig.ErrInjected
	})
	sagaInvoke(r, sagaOn(c, sagaEcho), sagaStart{"k", "start"})
	rig.Equal(r, "the tries", commits.Load(), 2)
	sagaSentAre(r, "start")
	sagaLogIs(r, "k", "start")
}

func TestAJointCommitThatIsOvertakenSendsNothing(t *testing.T) {
	r := rig.On(t, "sqlite")
	other := sagaService(r, sagaEcho, saga.Optimistic())
	var isOvertaken atomic.Bool
	c := aroundJointCommits(r, func(_ []transport.Message, commit func() error) error {
		if !isOvertaken.Swap(true) {
			sagaInvoke(r, other, sagaStart{"k", "other"})
		}
		return commit()
	})
	sagaInvoke(r, sagaOn(c, sagaEcho, saga.Optimistic()), sagaStart{"k", "late"})
	sagaSentAre(r, "other", "other late")
}

func TestAJointCommitKeepsADelay(t *testing.T) {
	r := rig.On(t, "sqlite")
	sagaInvoke(r, sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
		return s.Send(sagaOut{note}, "out", bus.After(time.Hour))
	})), sagaStart{"k", "start"})
	counts, err := r.Storage().Transport.Count(r.Context(), r.Storage().Queue("out"))
	r.Must(err)
	rig.Equal(r, "the queue", counts, transport.Counts{Total: 1, Hidden: 1})
}

func TestOnlyPlainSendsJoinACommit(t *testing.T) {
	for name, c := range map[string]struct {
		also    func(*sagaInstance) error
		commits int32
	}{
		"a second send": {func(s *sagaInstance) error { return s.Send(sagaOut{}, "other") }, 1},
		"a timeout":     {func(s *sagaInstance) error { return s.SetTimeout(sagaTick{}, time.Hour) }, 1},
		"a large body":  {func(s *sagaInstance) error { return s.Send(sagaOut{strings.Repeat("x", 100<<10)}, "other") }, 0},
		"a session":     {func(s *sagaInstance) error { return s.Send(sagaOut{}, "other", bus.InSession("s")) }, 0},
		"an event":      {func(s *sagaInstance) error { return s.Publish(sagaOut{}, "news") }, 0},
		"an alias":      {func(s *sagaInstance) error { return s.AddAlias("a") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.On(t, "sqlite")
			var commits atomic.Int32
			service := aroundJointCommits(r, func(_ []transport.Message, commit func() error) error {
				commits.Add(1)
				return commit()
			})
			sagaInvoke(r, sagaOn(service, sagaAct(func(ctx context.Context, s *sagaInstance, note string) error {
				if err := c.also(s); err != nil {
					return err
				}
				return sagaEcho(ctx, s, note)
			})), sagaStart{"k", "start"})
			rig.Equal(r, "the joint commits", commits.Load(), c.commits)
			sagaSentAre(r, "start")
		})
	}
}

func TestNoSendJoinsACommitBehindAnotherStepsLink(t *testing.T) {
	r := rig.On(t, "sqlite")
	const n = 64
	c := sagaOn(aroundJointCommits(r, func(msgs []transport.Message, commit func() error) error {
		// Steps send and link in turn, so only the first of a batch may join.
		rig.Equal(r, "the messages of a commit", len(msgs), 1)
		return commit()
	}), sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
		if step := len(s.Data.Log); step%2 == 0 {
			return s.JoinGroup(strconv.Itoa(step))
		}
		return s.Send(sagaOut{"sent"}, "out")
	}))
	sagaSendMany(r, n, func(int) any { return sagaStart{Key: "k"} })
	r.Start(c)
	sagaSentAre(r, slices.Repeat([]string{"sent"}, n/2)...)
}

func TestOnlyOneFileThatCreatesQueuesIsJoint(t *testing.T) {
	r := rig.On(t, "sqlite")
	rig.Equal(r, "one file", r.Storage().IsJoint(), true)
	rig.Equal(r, "no creating", seam.Open(r.Open(backend.WithoutCreate())).IsJoint(), false)
	r.StoreURL = r.URL + ".store"
	rig.Equal(r, "two files", seam.Open(r.Open()).IsJoint(), false)
}
