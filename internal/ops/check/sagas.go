package check

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

var (
	errUnknownSaga   = errors.New("this build registers no saga of that name: bring it back until its runs have ended")
	errNoTimeoutStep = errors.New("the saga has no step for this timeout: keep its saga.OnTimeout, or add handlers.Alias if the type was renamed")
	errNoJoinStep    = errors.New("the saga has no step for this join: keep its saga.OnJoin until those joins have closed")
)

type visitRun func(saga string, instance sagas.Instance, s *sagas.State, unreadable error) error

func (c *checker) eachRun(ctx context.Context, service string, visit visitRun) error {
	stored, err := sagas.Names(ctx, c.Backend, service)
	for i := 0; i < len(stored) && err == nil; i++ {
		err = sagas.EachUnfinished(ctx, c.Backend, service, stored[i], func(instance sagas.Instance, s *sagas.State, err error) error {
			return visit(stored[i], instance, s, err)
		})
	}
	return err
}

func (c *checker) checkSagas(ctx context.Context) error {
	return c.eachRun(ctx, c.Service, func(name string, instance sagas.Instance, s *sagas.State, unreadable error) error {
		c.count(runningSagas)
		if unreadable != nil {
			return c.findUnreadable(runningSagas, name, instance.ID, unreadable)
		}
		if saga := c.build.Saga(name); saga == nil {
			c.find(runningSagas, UnknownSaga, name, string(s.Key), errUnknownSaga)
		} else {
			c.checkRun(saga, s)
		}
		return c.checkUndos(ctx, c.Service, name, s)
	})
}

func (c *checker) checkRun(saga *sagas.Saga, s *sagas.State) {
	key := string(s.Key)
	var data []byte
	err := worker.Try(func() (err error) {
		data, err = saga.Schema.Upgrade(s)
		return err
	})
	switch {
	case sagas.IsTooNew(err):
		c.find(runningSagas, TooNew, saga.Name, key, err)
	case s.Status != sagas.Running: // it takes no more steps, so its data is not read again
	case err != nil:
		c.find(runningSagas, MigrationFails, saga.Name, key, err)
	default:
		if err := worker.Try(func() error { return saga.OpenData(data) }); err != nil {
			c.find(runningSagas, DoesNotDecode, saga.Name, key, err)
		}
	}
	if s.Status != sagas.Running {
		return
	}
	for _, timeout := range s.Timeouts {
		if c.count(pendingTimeouts); saga.TimeoutTypes[timeout.Type] == "" {
			c.find(pendingTimeouts, NoStep, timeout.Type, saga.Name+" "+key, errNoTimeoutStep)
		}
	}
	for _, join := range s.OpenJoins() {
		if c.count(openJoins); !saga.Joins[join] {
			c.find(openJoins, NoStep, join, saga.Name+" "+key, errNoJoinStep)
		}
	}
}

// checkUndos checks the undo messages that a run would send to this service.
func (c *checker) checkUndos(ctx context.Context, service, saga string, s *sagas.State) error {
	for _, undo := range s.Undo {
		if undo.Kind != collect.ToService || undo.To != c.Service {
			continue
		}
		if err := c.checkMessage(ctx, pendingUndos, undo.Envelope, service+" "+saga+" "+string(s.Key)); err != nil {
			return err
		}
	}
	return nil
}

// checkOthersUndos reads the sagas of all other services. Their undo messages may be
// months old when they are sent, and nothing else would show them.
func (c *checker) checkOthersUndos(ctx context.Context) error {
	if names.IsPoison(c.Service) || names.IsTemporary(c.Service) {
		return nil
	}
	services, err := inspect.New(c.Backend).Names(ctx)
	if err != nil {
		c.miss(0, fmt.Sprintf("the undo messages in other services' sagas: %v", err))
		return ctx.Err()
	}
	for _, service := range services {
		if service == c.Service {
			continue
		}
		err := c.eachRun(ctx, service, func(saga string, _ sagas.Instance, s *sagas.State, unreadable error) error {
			if unreadable == nil {
				return c.checkUndos(ctx, service, saga, s)
			}
			why := "this build cannot read them"
			if missing, lacksKey := errors.AsType[*seal.MissingKeyError](unreadable); lacksKey {
				why = "they need the key " + strconv.Quote(missing.ID)
			} else if !sagas.IsTooNew(unreadable) && !storage.IsRefusal(unreadable) {
				return unreadable
			}
			c.miss(1, fmt.Sprintf("sagas of %s, which may hold undo messages: %s", service, why))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
