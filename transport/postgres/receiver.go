package postgres

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/internal/driver/wake"
	"github.com/sagabus/sagabus/transport"
)

// The longest pauses between two searches. While notifications arrive, polling is
// only for expired leases and for messages sent with SQL.
const (
	pollWhileListening = time.Second
	pollAlone          = 250 * time.Millisecond
)

type receiver struct {
	db    *pgdb.DB
	queue string
	lease time.Duration
	bell  *wake.Bell

	position position
	// quietUntil is when to search again, unless the bell rings first.
	quietUntil time.Time
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	for end := time.Now().Add(wait); ; {
		// The search also answers a ring that has come by now.
		r.bell.Wait(ctx, min(time.Until(r.quietUntil), time.Until(end)))
		isLast := !time.Now().Before(end)
		got, err := r.claim(ctx, limit, wait <= 0)
		if err != nil || len(got) > 0 || isLast {
			return got, err
		}
	}
}

// claim searches once. A caller that will not wait may take an empty answer for an
// empty queue, so it gets a thorough search: one that is a sweep.
func (r *receiver) claim(ctx context.Context, limit int, isThorough bool) ([]transport.Delivery, error) {
	asked := time.Now()
	kind, since := r.position.next(asked)
	r.quietUntil = time.Time{}
	found, err := r.search(ctx, since, limit)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	if len(found.deliveries) == limit && limit > 0 {
		r.position.advance(kind, now, found.took, found.deliveries[limit-1].Lease.(*lease).held.DueAt)
		return found.deliveries, nil
	}
	r.position.advance(kind, now, found.took, found.at)
	if len(found.deliveries) == 0 && isThorough && kind != fullSweep {
		r.position = position{}
		return r.claim(ctx, limit, false)
	}
	pause := pollAlone
	if r.db.IsListening() {
		pause = pollWhileListening
	}
	if found.nextDue.Valid {
		pause = min(pause, found.nextDue.Time.Sub(found.at))
	}
	if kind == onward { // the ring may have been for a commit that this search passed over
		pause = min(pause, r.position.untilSweep(now))
	}
	if len(found.deliveries) > 0 && !r.db.IsListening() { // only a search can tell whether more is coming
		pause = 0
	}
	r.quietUntil = now.Add(pause)
	return found.deliveries, nil
}

type findings struct {
	// deliveries are in the order of their due times.
	deliveries []transport.Delivery
	// at and nextDue are by the server's clock.
	at      time.Time
	nextDue pgtype.Timestamptz
	took    time.Duration
}

func (r *receiver) search(ctx context.Context, since time.Time, limit int) (f findings, err error) {
	until, receipt := time.Now().Add(r.lease), 1+rand.Int64N(math.MaxInt64)
	args := []any{r.queue, since, int32(min(max(limit, 0), math.MaxInt32)), pgdb.Micros(r.lease), receipt}
	err = r.db.Query(ctx, `SELECT * FROM {schema}.claim($1, $2, $3, $4, $5)`, args, func(row pgx.Rows) error {
		if f.at.IsZero() {
			var micros int64
			err := row.Scan(nil, &f.nextDue, &f.at, nil, nil, &micros)
			f.took = time.Duration(micros) * time.Microsecond
			return err
		}
		l := &lease{from: r, held: pgdb.Held{Queue: r.queue, Receipt: receipt}}
		d := transport.Delivery{Until: until, Lease: l}
		var count int32
		err := row.Scan(&l.held.ID, &l.held.DueAt, &d.EnqueuedAt, &count, &d.Body, nil)
		d.ID, d.Count = strconv.FormatInt(l.held.ID, 10), int(count)
		f.deliveries = append(f.deliveries, d)
		return err
	})
	slices.SortFunc(f.deliveries, func(a, b transport.Delivery) int {
		x, y := &a.Lease.(*lease).held, &b.Lease.(*lease).held
		return cmp.Or(x.DueAt.Compare(y.DueAt), cmp.Compare(x.ID, y.ID))
	})
	return f, err
}

func (r *receiver) Close() error {
	r.bell.Close()
	return nil
}
