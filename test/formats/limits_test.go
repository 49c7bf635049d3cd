package formats

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// storedLine is a service's rows and its queue, by partition. They hold times, so they
// are written and read on virtual time, which always begins at the same moment.
type storedLine struct {
	Rows  map[string][]persistence.Row
	Queue [][]byte
}

// In the fixture, the entry "a" has used up a rate of one in ten minutes. "b" is in the
// queue for the next turn, beside a notice, and "c" and "d" are in the line.
func TestAStoredLineKeepsItsRateAndItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var seen rig.List[string]
		audit := func(r *rig.Rig) *handlers.HandlersContainer {
			c := r.Container("audit", handlers.WithMaxPollInterval(time.Minute))
			handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Entry) error {
				seen.Add(m.Text + " after " + time.Since(began).Truncate(time.Minute).String())
				return nil
			}, handlers.Named("audit"), handlers.LimitedBy(handlers.Limit{Name: "Archive", Rate: 1, Per: 10 * time.Minute}, func(Entry) string { return oddKey }))
			return c
		}
		r := rig.On(t, "memory")
		if *record != "" {
			recordLine(r, audit(r), filepath.Join("testdata", *record, "limits.gz"))
			return
		}
		var stored storedLine
		r.Must(json.Unmarshal(load(r, filepath.Join("testdata", "limits-1", "limits.gz")), &stored))
		for partition, rows := range stored.Rows {
			for _, row := range rows {
				_, err := r.Storage().Store.Write(r.Context(), r.Storage().Partition(partition), []persistence.Op{{Key: row.Key, Value: row.Value}})
				r.Must(err)
			}
		}
		waiting, _, err := limits.Count(r.Context(), r.Storage(), "audit")
		r.Must(err)
		rig.Equal(r, "waiting", waiting, 2)
		time.Sleep(9*time.Minute + 57*time.Second) // when its delay ends
		for _, body := range stored.Queue {
			r.Enqueue("audit", body)
		}
		r.Start(audit(r))
		time.Sleep(time.Hour)
		rig.Equal(r, "the starts", seen.All(), []string{"b after 10m0s", "c after 20m0s", "d after 30m0s"})
		rig.Equal(r, "the rows that are left", r.Rows("audit"), nil)
	})
}

func recordLine(r *rig.Rig, c *handlers.HandlersContainer, path string) {
	r.Start(c)
	for _, text := range []string{"a", "b", "c", "d"} {
		r.Send(Entry{text}, "audit")
		time.Sleep(time.Second)
	}
	r.Stop(c)
	stored := storedLine{Rows: map[string][]persistence.Row{}}
	for _, e := range r.Storage().Store.(*memory.Store).All() {
		if slices.Contains(r.Rows("audit"), e.Key) {
			stored.Rows[e.Partition.Name] = append(stored.Rows[e.Partition.Name], e.Row)
		}
	}
	time.Sleep(time.Hour)
	stored.Queue = r.Take("audit", r.Depth("audit"))
	content, err := json.Marshal(stored)
	r.Must(err)
	save(r, path, content)
}
