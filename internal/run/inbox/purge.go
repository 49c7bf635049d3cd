package inbox

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/limits"
)

const purgeRows = 900

// Purge deletes the service's marks that have outlived the retention period. It follows
// the rule of the bus's own marks: one round announces a cutoff, up to which the queue was
// drained, and a later one deletes once the queue is drained to an interval further.
func (in *Inbox[Tx]) Purge(ctx context.Context, k housekeeping.Housekeeper, caughtUp time.Time) error {
	name := "purge " + in.Bus + " " + k.Service
	var cutoff, notBefore int64
	if err := in.DB.Query(ctx, "SELECT value, until_at FROM {state} WHERE name = ?", []any{name}, userdb.Into(&cutoff, &notBefore)); err != nil {
		return err
	}
	if notBefore == 0 {
		return in.announce(ctx, k, name, caughtUp)
	}
	if caughtUp.IsZero() {
		caughtUp = time.Now() // a host that cannot tell
	}
	if caughtUp.UnixMicro() < notBefore {
		return nil
	}
	for {
		ids, err := in.marksBefore(ctx, k.Service, cutoff, purgeRows)
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			_, err = in.DB.Exec(ctx, "DELETE FROM {state} WHERE name = ? AND value = ?", name, cutoff)
			return err
		}
		oneOf, args := userdb.OneOf(in.DB.Dialect, ids)
		err = in.DB.Atomically(ctx, func(c userdb.Conn) error {
			// Another process may have purged a mark, and a late copy have made it anew.
			deleted, err := c.Exec(ctx, in.DB.Delete("{inbox}")+" WHERE id"+oneOf+" AND handled_at < ?", append(args, cutoff)...)
			if err != nil || int(deleted) < len(ids) {
				return err
			}
			return in.DB.DropParts(ctx, c, ids...)
		})
		if err != nil {
			return err
		}
	}
}

func (in *Inbox[Tx]) announce(ctx context.Context, k housekeeping.Housekeeper, name string, caughtUp time.Time) error {
	if caughtUp.IsZero() {
		return nil
	}
	cutoff := caughtUp.Add(-k.Backend.Retention).UnixMicro()
	if due, err := in.marksBefore(ctx, k.Service, cutoff, 1); err != nil || len(due) == 0 {
		return err
	}
	// A row that waits in the outbox is a backlog too. It may have been sent once already.
	status, err := in.Status(ctx)
	if err != nil {
		return err
	}
	if status.Unsent > 0 {
		cutoff = min(cutoff, status.Oldest.UnixMicro())
	}
	// So is a message that has left the queue to wait for a limit. caughtUp allows only
	// for the limits that this build has.
	waiting, oldest, err := limits.Count(ctx, k.Backend, k.Service)
	if err != nil {
		return err
	}
	if waiting > 0 {
		cutoff = min(cutoff, oldest.Add(-k.Backend.Retention).UnixMicro())
	}
	_, err = in.DB.Exec(ctx, in.DB.InsertNew("{state} (name, value, until_at) VALUES (?, ?, ?)"), name, cutoff, time.Now().Add(k.Interval()).UnixMicro())
	return err
}

// keepMark renews an old mark whose sends cannot leave yet. The queue counts as drained
// between the deliveries of its message, and without the mark the handler would run again.
func (in *Inbox[Tx]) keepMark(ctx context.Context, id string, retention time.Duration) error {
	now := time.Now()
	_, err := in.DB.Exec(ctx, "UPDATE {inbox} SET handled_at = ? WHERE id = ? AND handled_at < ?", now.UnixMicro(), id, now.Add(-retention/2).UnixMicro())
	return err
}

func (in *Inbox[Tx]) marksBefore(ctx context.Context, service string, cutoff int64, limit int) (ids []string, err error) {
	err = in.DB.Query(ctx, "SELECT id FROM {inbox} WHERE bus = ? AND service = ? AND handled_at < ? ORDER BY handled_at LIMIT ?",
		[]any{in.Bus, service, cutoff, limit}, userdb.Collect(&ids))
	return ids, err
}
