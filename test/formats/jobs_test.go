package formats

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sagabus/sagabus/bus"
	_ "github.com/sagabus/sagabus/codec/protobuf" // reads the jobs' inputs
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/test/contracts"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

var recordJobs = flag.String("record-jobs", "", "the new folder of testdata to record the fixture of binary jobs in")

func charges(r *rig.Rig, failing string) *workqueue.Queue[*contracts.Charge, string] {
	return workqueue.New("charges", func(_ context.Context, m *contracts.Charge) (string, error) {
		if m.GetOrderId() == failing {
			return "", bus.Permanent(errors.New("not yet"))
		}
		return "charged " + m.GetOrderId(), nil
	}, workqueue.WithBackend(r.Backend()), workqueue.WithMaxPollInterval(100*time.Millisecond))
}

// Only the content type in a finished job's row says that its input is binary protobuf.
func TestFinishedJobsKeepTheirContentType(t *testing.T) {
	const file = "sqlite-jobs.gz"
	completed, poisoned := envelope.Derive("python", "completed"), envelope.Derive("python", "poisoned")
	if *recordJobs != "" {
		r := open(t, "sqlite")
		jobs := charges(r, "poisoned")
		stop := work(r, jobs)
		for _, id := range []string{"completed", "poisoned"} {
			body, err := proto.Marshal(&contracts.Charge{OrderId: id})
			r.Must(err)
			r.Enqueue("charges", fmt.Appendf(nil, `{"specversion":"1.0","id":%q,"source":"python","type":"shop.v1.Charge","datacontenttype":"application/protobuf","data_base64":%q}`,
				id, base64.StdEncoding.EncodeToString(body)))
		}
		r.Eventually("both jobs to finish", func() bool {
			counts, _ := jobs.Counts(r.Context())
			return counts == workqueue.Counts{Completed: 1, Poisoned: 1} && r.Depth("charges") == 0
		})
		stop()
		save(r, filepath.Join("testdata", *recordJobs, file), media["sqlite"].capture(r))
	}
	r := open(t, "sqlite")
	media["sqlite"].restore(r, load(r, filepath.Join("testdata", "jobs-1", file)))
	jobs := charges(r, "none")
	job, err := jobs.Status(r.Context(), completed)
	r.Must(err)
	rig.Equal(r, "the completed job", []string{job.Input.GetOrderId(), job.Output}, []string{"completed", "charged completed"})
	r.Must(jobs.Retry(r.Context(), poisoned))
	defer work(r, jobs)()
	result, err := jobs.Wait(r.Context(), poisoned)
	r.Must(err)
	rig.Equal(r, "the retried job's result", result, "charged poisoned")
}
