package formats

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The drivers hold sealed data as they hold any bytes, so one back end's fixture serves all.
const sealedFixture = "sqlite-sealed.gz"

func withKeys(r *rig.Rig, ids ...string) *rig.Rig {
	r.Setenv("SAGABUS_KEYS", rig.KeyList(ids...))
	return r.With(r.Open())
}

func finishAll(r *rig.Rig) {
	finishOrders(r)
	finishAudit(r)
	finishJobs(r)
}

func TestSealedWorkIsFinished(t *testing.T) {
	if *record != "" {
		t.Run("record", func(t *testing.T) {
			r := withKeys(open(t, "sqlite"), "fixture")
			// Apart from their commits, sends are kept in marks, as on most back ends.
			r = r.With(r.Intercepted(func(_ rig.Call, do func() error) error { return do() }))
			r.Must(r.Backend().PutBlob(r.Context(), "letters/a.txt", strings.NewReader(largeNote[:70_000])))
			leaveInMidFlight(r)
			save(r, filepath.Join("testdata", *record, sealedFixture), captureFile(r))
		})
	}
	fixtures, err := filepath.Glob(filepath.Join("testdata", "*", sealedFixture))
	if len(fixtures) == 0 {
		t.Fatal("no fixture was found", err)
	}
	for _, path := range fixtures {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			r := open(t, "sqlite")
			file := load(r, path)
			rig.Equal(r, "the fixture shows a body or an error", bytes.Contains(file, []byte(largeNote[:100])) || bytes.Contains(file, []byte("books are closed")), false)
			restoreFile(r, file)
			r = withKeys(r, "newer", "fixture")
			blob, err := r.Backend().OpenBlob(r.Context(), "letters/a.txt")
			r.Must(err)
			defer blob.Close()
			content, err := io.ReadAll(blob)
			rig.Equal(r, "the blob is whole", err == nil && string(content) == largeNote[:70_000], true)
			finishAll(r)
		})
	}
}

func TestWorkOfTheFirstReleaseIsResealedTwiceAndFinished(t *testing.T) {
	r := open(t, "sqlite")
	restoreFile(r, load(r, filepath.Join("testdata", "v1", "sqlite.gz")))
	for _, keys := range []string{rig.KeyList("first"), rig.KeyList("second", "first")} {
		report, err := admin.New(r.Open(backend.WithKeyList(keys))).Reseal(r.Context())
		r.Must(err)
		if done := report.Resealed; done != report.Keys[0].Stored || min(done.Rows, done.Messages, done.Blobs) == 0 || report.Clear != (admin.KeyCounts{}) {
			t.Fatalf("%+v", report)
		}
	}
	finishAll(withKeys(r, "second"))
}
