package hosting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestAHostedProgramNeverGetsTheEmbeddedFile(t *testing.T) {
	for variable, want := range map[string]string{
		"FUNCTIONS_CUSTOMHANDLER_PORT":     "set AzureWebJobsStorage",
		"WEBJOBS_NAME":                     "set AzureWebJobsStorage",
		"AzureWebJobsStorage__clientId":    "AzureWebJobsStorage__accountName",
		"AzureWebJobsStorage__accountName": "3 to 24 letters",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Chdir(t.TempDir())
			t.Setenv(variable, "1")
			_, err := backend.FromEnv(t.Context())
			rig.On(t, "memory").Contains(fmt.Sprint(err), want)
		})
	}
}

func TestSettingsFilesConfigureAService(t *testing.T) {
	t.Chdir(t.TempDir())
	r := rig.On(t, "memory")
	r.Must(errors.Join(
		os.WriteFile("local.settings.json", []byte(`{"Values": {"Inbox": "Orders", "SAGABUS_URL": "sqlite:chosen.db"}}`), 0o600),
		os.WriteFile("host.json", []byte(`{"extensions": {"queues": {"maxDequeueCount": 2, "LockSagas": false}}}`), 0o600)))
	b, err := backend.FromEnv(t.Context())
	r.Must(err)
	_, err = os.Stat("chosen.db")
	r.Must(errors.Join(err, b.Close()))

	for want, opts := range map[int][]handlers.Option{2: nil, 3: {handlers.WithMaxAttempts(3)}} {
		c := handlers.NewContainer("%Inbox%", append(opts, handlers.WithBackend(r.Backend()), handlers.WithBackoff(func(int) time.Duration { return 0 }))...)
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, step) error { return errors.New("no") })
		r.Start(c)
		r.Send(step{}, "%inbox%")
		rig.Equal(r, "attempts", r.Poison("orders", 1)[0].Failure.Attempts, want)
		r.Stop(c)
	}

	c := r.Container("sagas")
	defer r.Stop(c)
	saga.Register(c, "counter", counter{func() { rig.Equal(r, "rows, such as a lock, during the first step", len(r.Rows("sagas")), 0) }})
	r.Must(c.Invoke(t.Context(), opened{"k"}))
}

type misnamed struct{}

func (misnamed) AFBusType() string { return "Shop.Misnamed" }

func TestStartReportsEveryMistake(t *testing.T) {
	r := rig.On(t, "memory")
	c := r.Container("%Nowhere%")
	handlers.AcceptPlain[string](c)
	handlers.AcceptPlain[[]byte](c)
	rig.Collect[misnamed](c)
	type blobs struct {
		Untagged io.Reader
		Text     string    `blob:"texts/a"`
		Chosen   io.Reader `blob:"{N}/a"`
		Unknown  io.Reader `blob:"texts/{Colour}"`
		Open     io.Writer `blob:"texts/{N"`
		Ours     io.Writer `blob:"Sagabus/a"`
	}
	handlers.RegisterWithBlobs(c, func(context.Context, *bus.Bus, step, blobs) error { return nil })
	r.Contains(fmt.Sprint(c.Start(t.Context())), `needs the setting "Nowhere"`, "keep one", "nothing handles string", "Namespace.Class, Assembly",
		"give it a tag", "exported io.Reader", "may not choose the container", `no exported field "Colour"`, "brace", "the bus's own blobs")
}
