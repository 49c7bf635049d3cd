package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Ending is a way to end a saga. The values are the command's words.
type Ending string

// The endings, each of which goes further than the one before.
const (
	Abort     Ending = "abort"
	Terminate Ending = "terminate"
	Erase     Ending = "erase"
)

// maxReason keeps a reason within what every step reads and writes anyway.
const maxReason = 1000

// Order says which saga to end, and how.
type Order struct {
	Ending
	Service, Saga, Key string
	Reason             string
	// Run, if set, is the run that the operator was asked about. No other is touched.
	Run string
}

// target is the instance of an order. Its state is nil if none is stored.
type target struct {
	sagas.Instance
	state *sagas.State
	// name is for people, and key is not escaped.
	name, key string
}

func (c *Controller) find(ctx context.Context, o Order) (t target, err error) {
	service, err := c.storedService(o.Service)
	if err != nil {
		return t, err
	}
	saga, err := names.Saga(o.Saga)
	switch {
	case err != nil:
		return t, inspect.Invalid("%w", err)
	case !slices.Contains([]Ending{Abort, Terminate, Erase}, o.Ending):
		return t, inspect.Invalid("%.40q is no way to end a saga: use abort, terminate or erase", o.Ending)
	case o.Key == "":
		return t, inspect.Invalid("the saga's key is empty: pass the one that `sagabus sagas list` shows")
	case len(o.Reason) > maxReason:
		return t, inspect.Invalid("the reason has %d bytes: keep it within %d", len(o.Reason), maxReason)
	}
	t.Instance, t.name = sagas.Locate(c.backend, service, saga, ledger.Escape(o.Key)), fmt.Sprintf("the saga %s %.80q of %s", saga, o.Key, service)
	t.key = o.Key
	if t.state, err = t.Read(ctx); err != nil {
		return t, err
	}
	t.Backend = c.backend.Patient() // it answers, so what follows may wait out an outage
	if t.state != nil && o.Run != "" && t.state.Run != o.Run {
		return t, inspect.Invalid("%s has started anew since you were asked, and was left alone: look at it again", t.name)
	}
	return t, t.allows(o.Ending)
}

func (t target) notFound() error {
	return inspect.NotFound("%s is not stored: check the names and the key, whose case and spaces count, with `sagabus sagas list`", t.name)
}

// allows lets an order be repeated, and refuses one whose run has ended in another way.
func (t target) allows(e Ending) error {
	switch {
	case e == Erase:
		return nil
	case t.state == nil:
		return t.notFound()
	case !t.state.Status.IsFinal(), e == Abort && t.state.Status == sagas.Aborted, e == Terminate && t.state.Status == sagas.Terminated:
		return nil
	}
	return inspect.Invalid("%s is already %s, so there is nothing to %s", t.name, t.state.Status, e)
}

// AskToEnd says what End would touch.
func (c *Controller) AskToEnd(ctx context.Context, o Order) (Confirmation, error) {
	t, err := c.find(ctx, o)
	if err != nil {
		return Confirmation{}, err
	}
	verb := string(o.Ending)
	ask := Confirmation{Question: strings.ToUpper(verb[:1]) + verb[1:] + " " + t.name + "?"}
	if s := t.state; s != nil {
		ask.Run = s.Run
		ask.add("It is %s. It started %s, and last changed %s.", s.Status, inspect.Relative(s.StartedAt), inspect.Relative(s.UpdatedAt))
		ask.addEffects(o.Ending, s)
	}
	if o.Ending == Erase {
		err = c.addErasure(ctx, &ask, t)
	}
	return ask, err
}

func (c *Confirmation) addEffects(e Ending, s *sagas.State) {
	if s.Status == sagas.Running {
		c.add("It takes no more steps, and drops %s.", inspect.Count(len(s.Timeouts), "pending timeout"))
	}
	if len(s.OpenJoins()) > 0 && s.Status == sagas.Running && e == Abort {
		c.add("The sagas that it has forked are aborted first.")
	} else if len(s.OpenJoins()) > 0 && !s.Status.IsFinal() && e != Abort {
		c.add("The sagas that it has forked go on.")
	}
	if s.Parent != nil && !s.Status.IsFinal() {
		c.add("The saga that forked it learns that this part has failed.")
	}
	switch undos := describeUndos(s); {
	case s.Status.IsFinal():
	case e == Abort && s.Status == sagas.Compensating:
		c.add("Its undo messages are on their way already, so nothing changes.")
	case len(s.Undo) == 0:
		c.add("It has no undo messages.")
	case e == Abort:
		c.add("It sends %s.", undos)
	default:
		c.add("It gives up on %s. What they would undo stays done.", undos)
	}
}

func describeUndos(s *sagas.State) string {
	const mostNamed = 5
	var named []string
	for _, undo := range slices.Backward(s.Undo) {
		if len(named) == mostNamed {
			named = append(named, "…")
			break
		}
		named = append(named, fmt.Sprintf("%.80s to %s", undo.Envelope.Type, undo.To))
	}
	return inspect.Count(len(s.Undo), "undo message") + ": " + strings.Join(named, ", ")
}

// Erased is what End returns in place of a status after an erasure.
const Erased sagas.Status = "erased"

// End carries out an order, and returns the run's status after it.
func (c *Controller) End(ctx context.Context, o Order) (sagas.Status, error) {
	t, err := c.find(ctx, o)
	if err != nil {
		return "", err
	}
	if t.state != nil && !t.state.Status.IsFinal() {
		reason := cmp.Or(strings.TrimSpace(strings.ToValidUTF8(o.Reason, "?")), "an operator ended it")
		if err := t.stop(ctx, envelope.Stop{Reason: reason, Terminate: o.Ending != Abort}); err != nil {
			return "", err
		}
	}
	if o.Ending == Erase {
		return Erased, c.erase(ctx, t)
	}
	// A step may have ended the run first.
	return t.state.Status, t.allows(o.Ending)
}

// stop also brings the state up to date.
func (t *target) stop(ctx context.Context, order envelope.Stop) error {
	stopErr := t.Stop(ctx, t.state.Run, order)
	now, err := t.Read(ctx)
	switch isSameRun := now != nil && now.Run == t.state.Run; {
	case stopErr != nil && isSameRun && now.Status != t.state.Status:
		return fmt.Errorf("%s is %s, but its messages could not be sent; the service's housekeeping will send them: %w", t.name, now.Status, stopErr)
	case stopErr != nil || err != nil:
		return cmp.Or(stopErr, err)
	case !isSameRun:
		return inspect.Invalid("the run of %s has ended, and a new one has started: look at it again", t.name)
	}
	t.state = now
	return nil
}
