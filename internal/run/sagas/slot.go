package sagas

import (
	"context"
	"errors"
	"slices"
)

// A slot is one unit of the container's concurrency. A line needs one to move, and all
// the others may be held by those who wait for the line: messages that find it full, and
// handlers in a call of Invoke. To avoid that deadlock, a line with followers keeps a
// slot, and a line with a direct call in it runs without one.

var errSlotWaived = errors.New("a direct call waits in the line")

func isDirect(d *delivery) bool { return d.Slot == nil }

// stepAside frees the leader's slot for its commit, unless a follower will need it.
func (ln *line) stepAside() {
	ln.all.mu.Lock()
	defer ln.all.mu.Unlock()
	ln.isAside = len(ln.deliveries) == 1 && ln.deliveries[0].StepAside()
}

// seat readies a delivery to follow, and reports false if it cannot be parked.
func (ln *line) seat(d *delivery) bool {
	if isDirect(d) && ln.waiveSlot != nil {
		ln.waiveSlot(errSlotWaived)
	}
	keepsSlot := ln.isAside && len(ln.deliveries) == 1
	return keepsSlot || d.Slot.Park()
}

// resume waits until the leader may run steps.
func (ln *line) resume() error {
	ln.all.mu.Lock()
	leader := ln.deliveries[0]
	if ln.isAside && len(ln.deliveries) > 1 {
		ln.deliveries[1].Slot.HandOver(leader.Slot)
	}
	if ln.isAside = false; leader.Slot.IsRunning() {
		ln.all.mu.Unlock()
		return nil
	}
	ctx, waiveSlot := context.WithCancelCause(leader.ctx)
	defer waiveSlot(nil)
	if ln.waiveSlot = waiveSlot; slices.ContainsFunc(ln.deliveries, isDirect) {
		waiveSlot(errSlotWaived)
	}
	ln.all.mu.Unlock()
	if err := leader.Slot.Resume(ctx); !errors.Is(err, errSlotWaived) {
		return err
	}
	return nil
}
