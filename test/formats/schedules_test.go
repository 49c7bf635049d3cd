package formats

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type beat struct{ Hour int }

// The fixture is of the evening before virtual time begins. The tick for 16:00 is in the queue
// twice, the sender of that for 18:00 has died, the spec changed from every other hour at
// 22:30, and an operator has fired a tick for 07:00.
func TestAStoredScheduleGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rig.On(t, "memory")
		row, err := os.ReadFile("testdata/schedules-1/row.txt")
		r.Must(err)
		_, err = r.Storage().Store.Write(r.Context(), r.Storage().Partition("~services:0"), []persistence.Op{{Key: "cron:audit:beat", Value: row}})
		r.Must(err)
		queue, err := os.ReadFile("testdata/schedules-1/queue.jsonl")
		r.Must(err)
		for wire := range bytes.Lines(queue) {
			r.Enqueue("audit", wire)
		}
		c := r.Container("audit")
		got := rig.Collect[beat](c)
		handlers.Recurring(c, "beat", "@hourly", func(due time.Time) beat { return beat{due.Hour()} }, handlers.CatchUp())
		r.Start(c)
		time.Sleep(time.Minute)
		var hours []int
		for _, tick := range got.All() {
			hours = append(hours, tick.Msg.Hour)
		}
		slices.Sort(hours)
		rig.Equal(r, "the hours", hours, []int{0, 7, 16, 18, 20, 22, 23})
	})
}
