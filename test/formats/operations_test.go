package formats

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The rows are of the evening before virtual time begins, each as its partition, key, header
// and payload. A handler has been running since 23:40. Messages wait for one limit since 23:00
// and for another since 22:00. A purge must keep the marks that were due after 20:00.
func TestStoredWaitsStillCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.On(t, "memory")
		b := r.Storage()
		rows, err := os.ReadFile("testdata/operations-1/rows.txt")
		r.Must(err)
		for line := range strings.Lines(string(rows)) {
			row := strings.Fields(line)
			_, err = b.Store.Write(r.Context(), b.Partition(row[0]), []persistence.Op{{Key: row[1], Value: []byte(row[2] + "\n" + row[3])}})
			r.Must(err)
		}
		busyFor, err := catalog.LongestRunning(r.Context(), b, "accounts")
		r.Must(err)
		rig.Equal(r, "the longest running handler", busyFor, 20*time.Minute)

		gate := limits.NewGate(limits.Config{Backend: b, Service: "accounts"})
		for name, want := range map[string]time.Duration{"called": time.Hour, "held": 2 * time.Hour} {
			oldest, err := gate.OldestWaiting(r.Context(), []limits.Limit{{Name: name}})
			r.Must(err)
			rig.Equal(r, "the longest wait for "+name, time.Since(oldest), want)
		}

		housekeeping.Housekeeper{Backend: b, Service: "accounts"}.RunOnce(r.Context(), time.Now())
		marks := slices.DeleteFunc(r.Rows("accounts"), func(key string) bool { return !strings.HasPrefix(key, "s:") })
		rig.Equal(r, "the marks", marks, []string{"s:account:old:kept"})
	})
}

// The queue holds a starter that was purged while in doubt, and three orders to stop. The
// last is only for the child of another saga.
func TestStoredOrdersAreCarriedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.On(t, "memory")
		c := r.Container("accounts")
		saga.Register(c, "account", signUps{})
		for _, key := range []string{"terminated", "aborted", "unrelated"} {
			r.Must(c.Invoke(r.Context(), signUp{key}))
		}
		queue, err := os.ReadFile("testdata/operations-1/queue.jsonl")
		r.Must(err)
		wires := slices.Collect(bytes.Lines(queue))
		purged, err := envelope.Parse(wires[0])
		r.Must(err)
		rig.Equal(r, "the starter's progress", purged.Progress, envelope.Progress{InDoubt: true, Purged: true})
		for _, wire := range wires {
			r.Enqueue("accounts", wire)
		}
		r.Start(c)
		time.Sleep(time.Minute)
		page, err := saga.NewReader[signUp](r.Backend(), "accounts", "account").List(r.Context(), saga.Query{})
		r.Must(err)
		got := map[string]string{}
		for _, s := range page.Instances {
			got[s.Key] = string(s.Status) + " " + s.Reason
		}
		rig.Equal(r, "the sagas", got, map[string]string{"terminated": "terminated fraud", "aborted": "aborted withdrawn", "unrelated": "running "})
		rig.Equal(r, "messages left", r.Depth("accounts")+r.Depth("accounts-poison"), 0)
	})
}
