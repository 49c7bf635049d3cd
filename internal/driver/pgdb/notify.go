package pgdb

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/wake"
)

const (
	// notifyGap is the least time between two notifications. A committing NOTIFY takes a
	// lock of the whole server, so it is sent after the commit, and seldom under load.
	notifyGap = 2 * time.Millisecond
	// listenerCheck is the silence after which the listener checks its connection.
	listenerCheck = 30 * time.Second
)

// wakeUps ends the waits of receivers: at once in this process, and by NOTIFY in
// others. A lost wake-up costs only time, since receivers also poll.
type wakeUps struct {
	bells       wake.Hub
	isListening atomic.Bool

	mu sync.Mutex
	// origin marks this process's notifications, which it need not hear.
	origin string
	// unannounced are the queues for the next notification.
	unannounced map[string]bool
	// notifier and listener are closed when their goroutines end, and nil with none.
	notifier, listener chan struct{}
	hangUp             context.CancelFunc
}

func (db *database) announce(changes []*Change) {
	soonest := map[string]time.Duration{}
	note := func(queue string, delay time.Duration) {
		if known, isKnown := soonest[queue]; !isKnown || delay < known {
			soonest[queue] = delay
		}
	}
	for _, c := range changes {
		for _, m := range c.Messages {
			note(m.Queue, m.Delay)
		}
		for _, l := range c.Leases {
			if l.Action == Requeue {
				note(l.Queue, l.Delay)
			}
		}
	}
	if len(soonest) == 0 {
		return
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for queue, delay := range soonest {
		db.bells.Ring(queue, delay)
		db.unannounced[db.origin+" "+queue] = true
	}
	if db.notifier == nil {
		db.notifier = make(chan struct{})
		go db.notify(db.notifier)
	}
}

func (db *database) notify(done chan struct{}) {
	defer close(done)
	for {
		db.mu.Lock()
		payloads := slices.Collect(maps.Keys(db.unannounced))
		if clear(db.unannounced); len(payloads) == 0 {
			db.notifier = nil
		}
		db.mu.Unlock()
		if len(payloads) == 0 {
			return
		}
		_ = db.Query(db.life, `SELECT pg_notify($1, unnest($2)), set_config('synchronous_commit', 'off', true)`, []any{db.schema, payloads}, nil)
		backoff.Sleep(db.life, notifyGap)
	}
}

// finishNotifying lets a program that sends and exits still wake the receivers.
func (db *database) finishNotifying() {
	db.mu.Lock()
	done := db.notifier
	db.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-time.After(finishTime):
		}
	}
}

// Bell returns what wakes a receiver of a queue. The caller closes it.
func (db *database) Bell(queue string) *wake.Bell {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.listener == nil {
		db.listener = make(chan struct{})
		go db.keepListening(db.listener)
	}
	return db.bells.Listen(queue)
}

// IsListening reports whether the sends of other processes ring the bells.
func (db *database) IsListening() bool { return db.isListening.Load() }

var errPooler = errors.New("a pooler stands before the server")

func (db *database) keepListening(done chan struct{}) {
	defer close(done)
	pauses := backoff.Policy{First: 100 * time.Millisecond, Longest: 5 * time.Second}
	pauses.Retry(db.life, func() bool { return errors.Is(db.listen(), errPooler) })
}

// listen returns when its connection fails.
func (db *database) listen() error {
	ctx, hangUp := context.WithCancel(db.life)
	defer hangUp()
	db.mu.Lock()
	db.hangUp = hangUp
	db.mu.Unlock()

	// Taken out of the pool for good, so that it counts against no limit of the pool.
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), finishTime)
		defer cancel()
		_ = conn.Close(ctx)
		<-conn.PgConn().CleanupDone()
	}()
	// Behind a pooler, LISTEN would stick to a connection that others use next, and
	// notifications would pile up with them. A pooler makes up the process id it tells.
	var pid uint32
	if err := transact(ctx, conn, `SELECT pg_backend_pid()`, nil, Into(&pid)); err != nil {
		return err
	}
	if pid != conn.PgConn().PID() {
		return errPooler
	}
	defer db.isListening.Store(false)
	for {
		// Repeating LISTEN changes nothing, and shows whether the connection lives.
		setUp, cancel := context.WithTimeout(ctx, callTime)
		err := conn.PgConn().Exec(setUp, "LISTEN "+quote(db.schema)).Close()
		if cancel(); err != nil {
			return err
		}
		db.isListening.Store(true)
		period, cancel := context.WithTimeout(ctx, listenerCheck)
		for {
			heard, err := conn.WaitForNotification(period)
			if err != nil {
				break
			}
			if heard == nil { // the pool's owner takes notifications with a hook of their own
				db.isListening.Store(false)
			} else if origin, queue, _ := strings.Cut(heard.Payload, " "); origin != db.origin {
				db.bells.Ring(queue, 0)
			}
		}
		cancel()
	}
}

func (db *database) dropListener() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.hangUp != nil {
		db.hangUp()
	}
}

func (db *database) finishListening() {
	db.mu.Lock()
	done := db.listener
	db.mu.Unlock()
	if done != nil {
		<-done
	}
}

func (w *wakeUps) init() { w.origin, w.unannounced = rand.Text()[:12], map[string]bool{} }
