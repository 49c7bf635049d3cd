package sagas

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// errNoInstance ends a delivery that has nothing more to do with any instance.
var errNoInstance = errors.New("no instance")

// target is the instance that a message is for. The answer of a lookup is stored as one.
type target struct {
	ID  string `json:"id"`
	Run string `json:"run,omitempty"`
	Key []byte `json:"key,omitempty"`
}

// needsAddress reports a kind of step whose messages name their run, and have no key.
func (k Kind) needsAddress() bool {
	return k == Reply || k == Receipt || k == Stop || k == Timeout || k.isOfJoins()
}

// isOwn reports a message that the saga has sent to one of its own runs.
func (s *Saga) isOwn(e *envelope.Envelope) bool {
	return e.To.Saga == s.Name && e.Only == s.RouteName()
}

// IsFor reports whether a step of this kind takes a message of its type.
func (s *Saga) IsFor(kind Kind, e *envelope.Envelope) bool {
	if kind == Timeout || kind.isOfJoins() {
		return s.isOwn(e)
	}
	return !kind.needsAddress() || e.To.Saga == s.Name
}

// find sets the delivery's instance.
func (s *Saga) find(d *delivery) (err error) {
	e := d.In.Envelope
	isAddressed := e.To.Saga == s.Name
	var found target
	switch kind := d.step.Kind; {
	case !s.IsFor(kind, e):
		return worker.ErrNotMine
	case kind.needsAddress(), kind == ByGroup && s.isOwn(e):
		found = target{ID: e.To.Instance, Run: e.To.Run}
	case kind == ByGroup:
		return s.fanOut(d)
	case kind == ByAlias:
		found, err = s.pinnedAlias(d)
	case d.step.KeyMayChange:
		found, err = s.pinned(d, "", s.byKey)
	default:
		found, err = s.byKey(d)
	}
	if err != nil {
		return err
	}
	d.instance, d.input.key, d.input.run = Locate(d.Backend, d.Service, s.Name, found.ID), string(found.Key), found.Run
	// A reply that finds its instance by key is still for the run that asked.
	if isAddressed && e.To.Instance == found.ID && d.step.Kind != Starter {
		d.input.run = e.To.Run
	}
	return nil
}

// keyOf asks the user's function. An empty key gives errNoInstance.
func keyOf(d *delivery) (string, error) {
	msg, err := d.message()
	if err != nil {
		return "", err
	}
	var key string
	err = d.Guard(d.ctx, func(ctx context.Context) (err error) {
		var meta bus.Metadata
		if d.step.KeyMayChange {
			meta = seam.Wrap[bus.Bus](d.Collector()).Message()
		}
		key, err = d.step.Key(ctx, meta, msg)
		return err
	})
	if err != nil {
		return "", err // a function that was given up on may still use msg and write key
	}
	switch d.msg = msg; {
	case key != "":
		return key, nil
	case d.step.Kind == Starter:
		return "", &worker.Failure{Err: bus.Permanent(fmt.Errorf("%s cannot start %s with an empty key: fill the field that the key comes from", d.In.Envelope.Type, d.Route.Name))}
	}
	return "", errNoInstance
}

func (s *Saga) byKey(d *delivery) (target, error) {
	key, err := keyOf(d)
	found := target{ID: ledger.Escape(key)}
	if d.step.Kind == Starter {
		found.Key = []byte(key)
	}
	return found, err
}

// pinned has every delivery of a message reach the instance that the first one found.
func (s *Saga) pinned(d *delivery, suffix string, lookUp func(*delivery) (target, error)) (target, error) {
	identity := d.In.Envelope.Identity()
	return outbox.Pin(d.ctx, ledger.For(d.Backend, d.Service, identity), ledger.Key(ledger.Route, s.Name, identity)+suffix, func() (target, error) {
		if d.Mode != worker.Run {
			return target{}, worker.ErrNotRun
		}
		return lookUp(d)
	})
}

// pinnedAlias lets a message that is back from the poison queue look again, if the run
// that it found has ended without handling it. That run can never take the step now.
func (s *Saga) pinnedAlias(d *delivery) (target, error) {
	found, err := s.pinned(d, "", s.byAlias)
	for tried := ""; err == nil && d.In.Envelope.Progress.Retried && found.Run != tried; {
		tried = found.Run
		instance := Locate(d.Backend, d.Service, s.Name, found.ID)
		if run, err := readRun(d, instance, found.Run); err != nil || run.Status == Running {
			return found, err
		}
		if mark, err := instance.Load(d.ctx, instance.markKey(d.In.Envelope)); err != nil || mark.Exists() {
			return found, err
		}
		found, err = s.pinned(d, ":"+found.Run, s.byAlias)
	}
	return found, err
}

// readRun returns a run. If its key has moved on, all that is known is that it has ended.
func readRun(d *delivery, instance Instance, run string) (*State, error) {
	state, err := instance.Read(d.ctx)
	if state == nil || state.Run != run {
		state = &State{Run: run, Status: Completed}
	}
	return state, err
}

// linkedRun returns the run that a row of the alias or group index stands for.
func linkedRun(key string) target {
	parts := ledger.Parts(key)
	return target{ID: parts[len(parts)-2], Run: parts[len(parts)-1]}
}

func (s *Saga) byAlias(d *delivery) (target, error) {
	alias, err := keyOf(d)
	if err != nil {
		return target{}, err
	}
	found, run, err := s.holderOf(d, alias)
	if err != nil || run != nil && run.Status == Running {
		return found, err
	}
	// Only an answer that leads to a mark is stored, so that a message that waits or
	// is poisoned can still find the alias's next run.
	rules, in := s.rulesFor(d), d.input
	in.alias = alias
	switch how := rules.treatMissing(run, &in); how {
	case hookEnded, dropLate:
		return found, nil
	case hookNotStarted:
		// No key escapes to this, so the hook gets a place for its mark.
		return target{ID: "~z" + envelope.Derive(alias)}, nil
	case ignore:
		return target{}, errNoInstance
	default:
		return target{}, rules.whyNot(how, run, &in)
	}
}

// holderOf returns the running instance with an alias, or else the one that stopped
// last. It deletes the links of all others, or each reuse of an alias would cost
// every later message a read.
func (s *Saga) holderOf(d *delivery, alias string) (holder target, run *State, err error) {
	id := ledger.Escape(alias)
	shard := ledger.For(d.Backend, d.Service, id)
	from, to := ledger.Under(ledger.Alias, s.Name, id)
	var links []string
	err = shard.Pages(d.ctx, from, to, func(page []ledger.Record) error {
		for _, link := range page {
			candidate := linkedRun(link.Key)
			state, err := readRun(d, Locate(d.Backend, d.Service, s.Name, candidate.ID), candidate.Run)
			switch {
			case err != nil:
				return err
			case run != nil && run.Status == Running && state.Status == Running:
				return storage.Refuse(fmt.Errorf("several running instances of %s have the alias %.80q: keep aliases unique, or use a group", s.Name, alias))
			case run == nil || state.Status == Running || run.Status != Running && state.stoppedAt().After(run.stoppedAt()):
				holder, run = candidate, state
			}
			links = append(links, link.Key)
		}
		return nil
	})
	if err != nil {
		return target{}, nil, err
	}
	for _, key := range slices.DeleteFunc(links, func(key string) bool { return linkedRun(key).Run == holder.Run }) {
		if err := shard.Remove(d.ctx, key); err != nil {
			return target{}, nil, err
		}
	}
	return holder, run, nil
}
