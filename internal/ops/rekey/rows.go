package rekey

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

func (w *walk) rows(ctx context.Context, services []inspect.Service) error {
	if !w.HasStore() {
		return nil
	}
	owners := slices.Clone(ledger.SharedOwners)
	for _, s := range services {
		owners = append(owners, s.Name, s.PoisonQueue) // a poison queue's reader is a service too
	}
	for _, owner := range w.places(ledger.InRows, owners) {
		if !ledger.IsKey(owner) {
			continue // a poison queue may have any name
		}
		done := 0
		for _, shard := range ledger.All(w.Backend, owner) {
			if err := w.shard(ctx, shard, &done); err != nil {
				return fmt.Errorf("the rows of %s: %w", owner, err)
			}
		}
	}
	return nil
}

func (w *walk) shard(ctx context.Context, shard ledger.Shard, done *int) error {
	for from := "-"; ; {
		page, err := shard.Survey(ctx, from)
		if err != nil {
			return err
		}
		var writes errgroup.Group
		writes.SetLimit(w.Parallel)
		for _, row := range page {
			writes.Go(func() error { return w.row(ctx, shard, row) })
		}
		if err := writes.Wait(); err != nil || len(page) < ledger.PageSize {
			return err
		}
		from, *done = ledger.After(page[len(page)-1].Key), *done+len(page)
		w.Progress.Report("the rows of "+shard.Owner, *done, 0)
	}
}

func (w *walk) row(ctx context.Context, shard ledger.Shard, row ledger.SealedRow) error {
	if row.SealedWith == "" && !row.IsData {
		return nil
	}
	one, keys := Counts{Rows: 1}, []string{row.SealedWith}
	messages := sealedMessagesIn(row.Payload)
	for _, m := range messages {
		keys = append(keys, m.key)
	}
	if row.Unreadable != nil {
		w.count(one, keys...)
		if !w.Reseal && errors.Is(row.Unreadable, seal.ErrNoKey) {
			return nil // a count needs no key
		}
		return w.passOver(shard.Owner, storage.Refuse(row.Unreadable))
	}
	// A write under a lock would cost its holder the work, and the holder writes the row anew.
	if !w.isStale(keys...) || row.IsLocked() {
		w.count(one, keys...)
		return nil
	}
	payload, err := w.resealMessagesIn(row.Payload, messages)
	if row.Payload = payload; err == nil {
		_, err = shard.Write(ctx, row.Save())
	}
	if err == nil {
		w.countResealed(one)
		return nil
	}
	// After a conflict the row may still be stale, and only the next walk can tell.
	if w.count(one, keys...); storage.IsConflict(err) {
		return nil
	}
	return w.passOver(fmt.Sprintf("the row %s of %s", row.Key, shard.Owner), err)
}

func (w *walk) resealMessagesIn(payload []byte, messages []nestedMessage) ([]byte, error) {
	var out bytes.Buffer
	copied := 0
	for _, m := range messages {
		e, err := envelope.Parse(payload[m.start:m.end])
		if err == nil {
			err = e.Unseal(w.Keys)
		}
		var wire []byte
		if err == nil {
			wire, err = e.Wire(w.Keys)
		}
		if err != nil {
			return nil, storage.Refuse(err)
		}
		out.Write(payload[copied:m.start])
		out.Write(wire)
		copied = m.end
	}
	out.Write(payload[copied:])
	return out.Bytes(), nil
}
