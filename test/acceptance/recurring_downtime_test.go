package acceptance

import (
	"bytes"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// These take hours, so they run on virtual time alone. It begins at midnight.

func (k *clockwork) sleepUntil(hour, minute int) {
	time.Sleep(time.Until(time.Date(2000, 1, 1, hour, minute, 0, 0, time.UTC)))
}

func (k *clockwork) expect(want string) {
	k.Helper()
	var got []string
	for _, due := range k.dues() {
		got = append(got, due.Format("15:04"))
	}
	rig.Equal(k.Rig, "the due times", strings.Join(got, " "), want)
}

// downtime runs one build until 00:25, and another from 01:05 to 01:15.
func (k *clockwork) downtime(before, after string, opts ...handlers.RecurringOption) {
	c := k.start(before, opts...)
	k.sleepUntil(0, 25)
	k.Stop(c)
	k.sleepUntil(1, 5)
	rig.Equal(k.Rig, "the status", k.listed().Status, "stopped")
	k.start(after, opts...)
	k.start(after, opts...)
	k.sleepUntil(1, 15)
}

const everyTenMinutes = "*/10 * * * *"

func TestRecurringOverHours(t *testing.T) {
	for name, test := range map[string]func(*clockwork){
		"after downtime the latest time is sent": func(k *clockwork) {
			k.downtime(everyTenMinutes, everyTenMinutes)
			k.expect("00:10 00:20 01:00 01:10")
		},
		"or with catch-up all are": func(k *clockwork) {
			k.downtime(everyTenMinutes, everyTenMinutes, handlers.CatchUp())
			k.expect("00:10 00:20 00:30 00:40 00:50 01:00 01:10")
		},
		"a change during downtime owes what both specs have": func(k *clockwork) {
			k.downtime(everyTenMinutes, "12,30,35 * * * *", handlers.CatchUp())
			k.expect("00:10 00:20 00:30 01:12")
		},
		"a short downtime counts too": func(k *clockwork) {
			k.Stop(k.start("@every 1s"))
			time.Sleep(30 * time.Second)
			c := k.start("@every 1s")
			time.Sleep(500 * time.Millisecond)
			k.finish(c)
			rig.Equal(k.Rig, "ticks", len(k.dues()), 1)
		},
		"a stop finishes the tick that it has claimed": func(k *clockwork) {
			var isClaiming atomic.Bool
			c := k.process(k.Intercepted(func(c rig.Call, do func() error) error {
				if c.Name == "write" && bytes.Contains(c.Ops[0].Value, []byte(`"sending"`)) {
					isClaiming.Store(true)
					time.Sleep(5 * time.Second)
				}
				return do()
			}), "* * * * *")
			k.Start(c)
			k.Eventually("the claim", isClaiming.Load)
			k.finish(c)
			k.expect("00:01")
		},
		"a pause is downtime": func(k *clockwork) {
			k.start(everyTenMinutes)
			k.sleepUntil(0, 15)
			k.Must(admin.New(k.Backend()).Pause(k.Context(), "clock"))
			k.sleepUntil(0, 55)
			k.Must(admin.New(k.Backend()).Resume(k.Context(), "clock"))
			k.sleepUntil(1, 5)
			k.expect("00:10 00:50 01:00")
		},
		"a removed schedule ends with its last process, and comes back with no past": func(k *clockwork) {
			old := k.start(everyTenMinutes, handlers.CatchUp())
			k.start("")
			k.sleepUntil(0, 15)
			k.Stop(old)
			rig.Equal(k.Rig, "the status", []any{k.listed().Status, k.listed().Next.IsZero()}, []any{"removed", true})
			_, err := admin.New(k.Backend()).FireSchedule(k.Context(), "clock", "beat", time.Time{})
			rig.Equal(k.Rig, "firing it is refused", errors.Is(err, admin.ErrInvalid), true)
			k.sleepUntil(0, 55)
			k.start(everyTenMinutes, handlers.CatchUp())
			k.sleepUntil(1, 5)
			k.expect("00:10 01:00")
		},
		"the old build keeps the new times when the new one is killed, and then its own": func(k *clockwork) {
			var isDead atomic.Bool
			k.start(everyTenMinutes)
			k.sleepUntil(0, 15)
			newer := k.process(k.Intercepted(func(_ rig.Call, do func() error) error {
				if isDead.Load() {
					return rig.ErrInjected
				}
				return do()
			}), "17,27,37 * * * *")
			k.Must(newer.Start(k.Context()))
			k.sleepUntil(0, 26)
			isDead.Store(true)
			abandon(k.Rig, newer)
			k.sleepUntil(0, 45)
			k.expect("00:10 00:17 00:27 00:30 00:40")
		},
		"a function that panics holds its tick up, and that shows": func(k *clockwork) {
			var isMended atomic.Bool
			c := k.process(k.Backend(), "")
			handlers.Recurring(c, "beat", everyTenMinutes, func(due time.Time) tick {
				if !isMended.Load() {
					panic("no calendar")
				}
				return tickAt(due)
			})
			k.Start(c)
			k.sleepUntil(0, 15)
			rig.Equal(k.Rig, "the status", k.listed().Status, "overdue")
			k.Contains(k.Log.String(), "a schedule is held up", "no calendar")
			isMended.Store(true)
			k.sleepUntil(0, 25)
			k.expect("00:10 00:20")
		},
		"a service with no schedule never touches one's row": func(k *clockwork) {
			b, writes := k.Watched("write")
			k.Start(k.process(b, ""))
			k.sleepUntil(0, 5)
			for _, write := range writes.Await(k.Rig, 1) {
				for _, op := range write.Ops {
					rig.Equal(k.Rig, op.Key, strings.HasPrefix(op.Key, "cron:"), false)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				test(&clockwork{Rig: rig.On(t, "memory"), options: []handlers.Option{handlers.WithMaxPollInterval(time.Minute)}})
			})
		})
	}
}
