package acceptance

import (
	"bytes"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

// pullBatchOrDie is one life of a process that collects messages and acknowledges them
// together. It dies on "killer", and then reaches the back end no more.
func pullBatchOrDie(r *rig.Rig, acked map[string]bool, opts ...workqueue.Option) (died bool) {
	var isDead atomic.Bool
	process := r.Intercepted(func(_ rig.Call, do func() error) error {
		if isDead.Load() {
			return storage.Refuse(rig.ErrInjected)
		}
		return do()
	})
	q := workqueue.NewPullQueue[string]("pull", workqueueOptions(process, append(opts,
		workqueue.WithLease(time.Second), workqueue.WithIdleTimeout(300*time.Millisecond), workqueue.WithMaxRetries(1))...)...)
	defer func() { r.Must(q.Close()) }()
	var batch []*workqueue.Message[string]
	for m, err := range q.Messages(r.Context()) {
		if r.Must(err); m.Body == "killer" {
			isDead.Store(true)
			return true
		}
		batch = append(batch, m)
	}
	for _, m := range batch {
		if m.Ack() == nil {
			acked[m.Body] = true
		}
	}
	return false
}

func pullSetsKillerAside(r *rig.Rig, opts ...workqueue.Option) (deadLetter []byte) {
	r.Must(r.Listen("pull-poison", time.Minute).Close())
	pullPublish(r, pullQueue[string](r, "pull", opts...), "a", "b", "killer", "c")
	acked, deaths := map[string]bool{}, 0
	r.Eventually("the killer to be set aside and the others handled", func() bool {
		if pullBatchOrDie(r, acked, opts...) {
			deaths++
		}
		return len(acked) == 3 && r.Depth("pull-poison") > 0
	})
	rig.Equal(r, "handled", slices.Sorted(maps.Keys(acked)), []string{"a", "b", "c"})
	if deaths < 5 || deaths > 8 {
		r.Errorf("the process died %d times, want 5 to 8", deaths)
	}
	rig.Equal(r, "dead letters", r.Depth("pull-poison"), 1)
	return r.Take("pull-poison", 1)[0]
}

var _ = scenarios(
	rig.Scenario{Name: "a pull loop sets aside a message that keeps killing it, and not its neighbours", Run: func(r *rig.Rig) {
		r.Contains(string(pullSetsKillerAside(r)), `"killer"`, "the process died")
	}},

	rig.Scenario{Name: "a pull loop sets aside a bare message that keeps killing it", Run: func(r *rig.Rig) {
		rig.Equal(r, "dead letter", string(bytes.TrimSpace(pullSetsKillerAside(r, workqueue.WithBare()))), "killer")
		r.Contains(r.Log.String(), "the process died")
	}},

	rig.Scenario{Name: "pull loops that end early never pass for crashes", Run: func(r *rig.Rig) {
		for name, format := range map[string][]workqueue.Option{"pull": nil, "bare": {workqueue.WithBare()}} {
			q := pullQueue[int](r, name, append(format, workqueue.WithMaxRetries(0))...)
			want := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
			pullPublish(r, q, want...)
			var got []int
			for range want {
				got = append(got, pullTake(r, q, 1)...)
			}
			rig.Equal(r, "messages", slices.Sorted(slices.Values(got)), want)
		}
	}},

	rig.Scenario{Name: "retrying many poisoned jobs does not read the poison queue for each", Run: func(r *rig.Rig) {
		jobs := 200
		if r.Kind != "memory" && r.Kind != "sqlite" && r.Kind != "redis" {
			jobs = 24 // enough to leave notes, on a server where each search takes long
		}
		var f jobsFlaky
		q, stop := jobsWorker(r, f.work, workqueue.WithMaxRetries(0))
		var ids []string
		for range jobs {
			ids = append(ids, jobsAdd(r, q, "a"))
		}
		r.Eventually("all to be poisoned", func() bool { return r.Depth("jobs-poison") == jobs && r.Depth("jobs") == 0 })
		stop()

		watched, readPast := r.Watched("requeue")
		// Evenly spread numbers in place of random ones keep the count the same in each run.
		var draws atomic.Int64
		seam.Open(watched).Random = func() float64 { return math.Mod(float64(draws.Add(1))*math.Phi, 1) }
		producer := jobsProducer[string, string](watched)
		for _, id := range slices.Backward(ids) {
			r.Must(producer.Retry(r.Context(), id))
		}
		if n := len(readPast.All()); n > 30*jobs {
			r.Errorf("%d retries read past %d messages", jobs, n)
		}
		jobsWorker(r, func(context.Context, string) (string, error) { return "", nil })
		jobsAwaitCounts(r, q, workqueue.Counts{Completed: jobs})
		r.Eventually("no copy and no note", func() bool {
			return r.Depth("jobs-poison") == 0 && !slices.ContainsFunc(r.Rows("jobs"), func(key string) bool { return strings.Contains(key, "j:x:") })
		})
	}},
)
