package transporttest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/transport"
)

var scanChecks = map[string]func(*fixture){
	"a scan shows leased, visible and delayed messages once each, and leaves them alone": func(f *fixture) {
		scanner, ok := f.tr.(transport.Scanner)
		if !ok {
			f.Skip("not a Scanner")
		}
		errEnough := errors.New("enough")
		stop := func(transport.Delivery) error { return errEnough }
		if err := scanner.Scan(f.ctx, f.queue, stop); !errors.Is(err, transport.ErrQueueNotFound) {
			f.Errorf("got %v, want ErrQueueNotFound", err)
		}
		f.send(f.queue, "leased")
		f.listen(f.queue).take(1)
		want := []string{"delayed", "leased"}
		for i := range 300 { // more than a page
			want = append(want, fmt.Sprintf("visible %03d", i))
		}
		f.send(f.queue, want[2:]...)
		f.must(f.tr.Send(f.ctx, []transport.Message{{Queue: f.queue, Body: []byte("delayed"), Delay: 10 * time.Minute}}))

		var got []transport.Delivery
		f.must(scanner.Scan(f.ctx, f.queue, func(d transport.Delivery) error {
			got = append(got, d)
			return nil
		}))
		if !slices.Equal(sortedBodies(got), want) || got[0].Lease != nil {
			f.Errorf("got %q", sortedBodies(got))
		}
		if err := scanner.Scan(f.ctx, f.queue, stop); !errors.Is(err, errEnough) {
			f.Errorf("got %v, want the visitor's error", err)
		}
		if d := f.listen(f.queue).take(1)[0]; d.Count != 1 {
			f.Errorf("Count is %d after scans", d.Count)
		}
	},
}
