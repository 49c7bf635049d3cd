package sagas

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// An erased instance keeps its marks, without their content, and a state with nothing
// but the id and the end of its run. Those keep late copies of its messages from
// starting it again, and expire as any others do.

// erasedGuard starts the guard of such a state, so that the header alone tells.
const erasedGuard = "erased-"

func isErased(r ledger.Record) bool { return strings.HasPrefix(r.Guard, erasedGuard) }

// ErrStartedAgain reports that the run to erase is no longer the key's last.
var ErrStartedAgain = errors.New("a new run of this key has started meanwhile: look at it, and erase again if it should go too")

// IsErased reports whether the key's last run was erased within the retention period.
func (i Instance) IsErased(ctx context.Context) (bool, error) {
	record, err := i.Load(ctx, i.stateKey())
	return isErased(record), err
}

// Erase deletes what a key's runs have stored, if the last is the given one and has ended.
// It calls eraseOthers for what is kept elsewhere, while no new run can start. The state
// goes last, so an erasure that was cut short can be repeated.
func (i Instance) Erase(ctx context.Context, run string, eraseOthers func(context.Context) error) error {
	hold, s, blob, err := i.seize(ctx, run)
	if err != nil {
		return err
	}
	if err = i.eraseStored(hold.Context(), blob); err == nil {
		err = eraseOthers(hold.Context())
	}
	if err != nil {
		hold.Release(ctx)
		return err
	}
	old := hold.End()
	row := ledger.Record{Key: old.Key, Version: old.Version, Header: ledger.Header{Guard: erasedGuard + run}}
	row.Payload, _ = envelope.Marshal(&remains{ // its time was read from JSON
		State: State{Run: run, Status: Terminated, UpdatedAt: s.stoppedAt(), Erased: true}, OldBlob: old.Blob, OldListing: i.listingKey(s),
	})
	standing, _, err := i.Claim(ctx, row, i.Retain(ledger.Expiry{Guarded: map[string]string{row.Key: row.Guard}}))
	switch {
	case err != nil:
		return err
	case standing.Guard != row.Guard:
		return ErrStartedAgain
	}
	return i.deleteOld(ctx, standing)
}

// remains is the state of an erased run. It names what can go only after it is written.
type remains struct {
	State
	OldBlob    string `json:"oldBlob,omitempty"`
	OldListing string `json:"oldListing"`
}

// FinishErasure does the last of an erasure, which may have been cut short. It does
// nothing for a key that is not erased.
func (i Instance) FinishErasure(ctx context.Context) error {
	record, err := i.Load(ctx, i.stateKey())
	if err != nil || !isErased(record) {
		return err
	}
	return i.deleteOld(ctx, record)
}

func (i Instance) deleteOld(ctx context.Context, record ledger.Record) (err error) {
	var r remains
	if err = record.Decode(&r); err == nil && r.OldBlob != "" {
		err = i.DeleteBlob(ctx, r.OldBlob)
	}
	if err != nil {
		return err
	}
	return i.Remove(ctx, r.OldListing)
}

// seize locks the instance, whoever holds it. That can only be the first step of a next run.
func (i Instance) seize(ctx context.Context, run string) (_ *ledger.Hold, _ *State, blob string, _ error) {
	for {
		record, err := i.Load(ctx, i.stateKey())
		if err != nil {
			return nil, nil, "", err
		}
		if record.Guard != run {
			return nil, nil, "", ErrStartedAgain
		}
		s, err := i.stateOf(ctx, record)
		var hold *ledger.Hold
		if err == nil {
			hold, err = i.Lock(ctx, record.Unlocked(), receive.DefaultLease)
		}
		if !errors.Is(err, ledger.ErrBusy) {
			return hold, s, record.Blob, err
		}
	}
}

// eraseStored leaves the state. The expiry of a run's last commit names its aliases.
func (i Instance) eraseStored(ctx context.Context, stateBlob string) error {
	from, to := ledger.Under(i.stateKey())
	err := i.Pages(ctx, from, to, func(page []ledger.Record) error {
		var erasures errgroup.Group
		erasures.SetLimit(i.Parallel)
		for _, row := range page {
			erasures.Go(func() error { return i.eraseMark(ctx, row) })
		}
		return erasures.Wait()
	})
	if err != nil {
		return err
	}
	return errors.Join(i.eraseParts(ctx), i.ForgetAround(ctx, i.stateKey(), stateBlob))
}

// eraseParts leaves the word that a run was aborted, which holds no data and expires
// with the run. Without it, the children whose starters are still on their way would start.
func (i Instance) eraseParts(ctx context.Context) error {
	prefix, to := ledger.Under(ledger.Part, i.Saga, i.ID)
	for from := prefix; ; {
		first, err := i.List(ctx, from, to, 1)
		if err != nil || len(first) == 0 {
			return err
		}
		f := family{i, ledger.Parts(first[0].Key[len(prefix):])[0]}
		word, err := i.Load(ctx, f.key(parentRow))
		if err == nil && string(word.Payload) == childrenAborted {
			err = errors.Join(i.RemoveUnder(ctx, f.key(partRows)), i.RemoveUnder(ctx, f.key(failedRows)))
		} else if err == nil {
			err = i.RemoveUnder(ctx, f.key())
		}
		if err != nil {
			return err
		}
		from = ledger.After(f.key(parentRow)) // the last of a run's rows
	}
}

func (i Instance) eraseMark(ctx context.Context, row ledger.Record) error {
	mark, err := outbox.Load(ctx, i.Shard, row.Key)
	if err != nil || mark == nil || mark.Erased {
		return err
	}
	for _, s := range mark.Sends {
		if s.Kind == collect.Defer {
			if err := dispatch.ForgetDeferred(ctx, i.Backend, s.Token); err != nil {
				return err
			}
		}
	}
	owed, err := i.owedOf(ctx, mark.Sends)
	if err != nil {
		return err
	}
	if err := dispatch.All(ctx, i.Backend, owed); err != nil && !storage.IsRefusal(err) {
		return err
	}
	mark.Sends, mark.Link, mark.Unlink, mark.Erased = nil, nil, nil, true
	erased, _ := mark.Encode() // only flags and numbers are left
	// A conflict is with the mark's expiry, or with a resealing.
	for err == nil && row.Exists() {
		row.Payload, row.Blob = erased, "" // its expiry names the blob
		if _, err = i.Write(ctx, row.Save()); !storage.IsConflict(err) {
			break
		}
		row, err = i.Load(ctx, row.Key)
	}
	return err
}

// owedOf returns what must leave before sends are erased, since another saga may wait for it.
// That saga drops a copy. A plain handler would not, so a part that was forwarded or deferred fails.
func (i Instance) owedOf(ctx context.Context, sends []collect.Send) (owed []collect.Send, err error) {
	reports := &collect.Collector{Sender: i.Sender(i.Owner)}
	for _, s := range sends {
		e := s.Envelope
		if e != nil && e.To.Saga != "" && e.IsOwn() {
			owed = append(owed, s)
			continue
		}
		if e == nil || e.Part == nil || e.Part.From == "" {
			continue
		}
		p := *e.Part
		switch isAwaited, err := isAwaited(ctx, i.Backend, p); {
		case err != nil:
			return nil, err
		case !isAwaited:
		case p.IsReply && s.Kind != collect.Defer && e.To == p.Run:
			owed = append(owed, s)
		default:
			report := envelope.PartReport{Part: p, ID: e.ID, Type: e.Type, Service: i.Owner, Error: "an operator erased the saga that had handed it on"}
			if err := reports.Notify(p.Service, p.Run, worker.SagaRoute(p.Run.Saga), envelope.TypePartReport, report); err != nil {
				return nil, err
			}
		}
	}
	return append(owed, reports.Finish()...), nil
}

// isAwaited reports whether an open join has yet to hear of a message.
func isAwaited(ctx context.Context, b *storage.Backend, p envelope.Part) (bool, error) {
	f := family{Locate(b, p.Service, p.Run.Saga, p.Run.Instance), p.Run.Run}
	s, err := f.Read(ctx)
	if err != nil || s == nil || s.Run != f.run || !slices.ContainsFunc(s.Forks.Joins, func(j Join) bool { return j.Number == p.Join && j.IsOpen() }) {
		return false, err
	}
	row, err := f.loadPart(ctx, place{p.Join, p.Index})
	return err == nil && !row.part.hasSettled(p), err
}
