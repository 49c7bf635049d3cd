package formats

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The first release wrote these fixtures. The service "audit" has the entries 000 to 079
// in each of the sessions "a" and oddKey, and a notice for each entry. The first entry
// of "a" has failed once, and entry 040 of both has largeNote after its number.
func TestABacklogOfTheFirstReleaseDrainsInOrder(t *testing.T) {
	const backlog = 80
	for _, kind := range []string{"sqlite", "redis"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := open(t, kind)
			media[kind].restore(r, load(r, filepath.Join("testdata", "v1-sessions", kind+"-backlog.gz")))
			var deliveries atomic.Int64
			c := r.Container("audit", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
				err := do()
				if c.Name == "receive" {
					deliveries.Add(int64(c.Received()))
				}
				return err
			})))
			seen := map[string]*rig.List[string]{"a": {}, oddKey: {}}
			handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Entry) error {
				seen[b.Message().Session].Add(fmt.Sprint(strings.Replace(m.Text, largeNote, " large", 1), ", attempt ", b.Message().Attempt))
				return nil
			})
			r.Send(Entry{"080"}, "audit", bus.InSession("a"))
			r.Start(c)
			var want []string
			for i := range backlog + 1 {
				want = append(want, fmt.Sprintf("%03d, attempt 1", i))
			}
			want[40] = "040 large, attempt 1"
			rig.Equal(r, "the other session", seen[oddKey].Await(r, backlog), want[:backlog])
			want[0] = "000, attempt 2"
			rig.Equal(r, "the session a", seen["a"].Await(r, backlog+1), want)
			r.Drain("audit", c)
			if handled := int64(2*backlog + 1); deliveries.Load() > 2*handled {
				t.Errorf("%d messages took %d deliveries", handled, deliveries.Load())
			}
		})
	}
}
