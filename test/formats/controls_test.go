package formats

import (
	"context"
	"errors"
	"flag"
	"path/filepath"
	"testing"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var recordControls = flag.String("record-controls", "", "the new folder of testdata to record the fixture of controls in")

type signUp struct{ Key string }

func (signUp) MessageName() string { return "accounts.SignUp" }

type signUps struct{}

func (signUps) Define(d *saga.Definition[signUp]) {
	saga.StartedBy(d, func(m signUp) string { return m.Key }, func(_ context.Context, s *saga.Instance[signUp], m signUp) error {
		s.Data = m
		return nil
	})
}

func TestPausedTerminatedAndErasedStaySo(t *testing.T) {
	const file = "sqlite-controls.gz"
	start := func(r *rig.Rig, key string) {
		c := r.Container("accounts")
		saga.Register(c, "account", signUps{})
		r.Must(c.Invoke(r.Context(), signUp{key}, bus.WithID(key)))
		r.Stop(c)
	}
	if *recordControls != "" {
		r := open(t, "sqlite")
		start(r, "terminated")
		start(r, "erased")
		ops := admin.New(r.Backend())
		r.Must(errors.Join(ops.TerminateSaga(r.Context(), "accounts", "account", "terminated", "fraud"), ops.EraseSaga(r.Context(), "accounts", "account", "erased"),
			catalog.SetPause(r.Context(), r.Storage(), "accounts")))
		save(r, filepath.Join("testdata", *recordControls, file), media["sqlite"].capture(r))
	}
	r := open(t, "sqlite")
	media["sqlite"].restore(r, load(r, filepath.Join("testdata", "controls-1", file)))
	pause, err := catalog.LoadPause(r.Context(), r.Storage(), "accounts")
	r.Must(err)
	start(r, "erased")
	reader := saga.NewReader[signUp](r.Backend(), "accounts", "account")
	terminated, err := reader.Get(r.Context(), "terminated")
	r.Must(err)
	_, err = reader.Get(r.Context(), "erased")
	rig.Equal(r, "what was stored", []any{pause != nil, terminated.Status, terminated.Reason, err}, []any{true, saga.Terminated, "fraud", saga.ErrNotFound})
	r.Must(admin.New(r.Backend()).EraseSaga(r.Context(), "accounts", "account", "erased"))
}
