package service

import (
	"errors"
)

// Health returns why the container should get no traffic, or nil. Its errors are
// shown to anyone who asks, so they hold nothing of the back end's.
func (c *Container) Health() error {
	r := c.ready.Load()
	switch {
	case r == nil || r.Loop() == nil:
		return errors.New("not running")
	case r.isStopping.Load():
		return errors.New("stopping")
	case r.Loop().IsStuck():
		return errors.New("every slot is held by a handler that ignores its time limit; the log has their stacks")
	case r.Loop().Err() != nil:
		return errors.New("cannot receive from its queue; the log has the cause")
	}
	return nil
}
