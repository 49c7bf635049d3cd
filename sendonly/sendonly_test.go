package sendonly_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/sendonly"
)

func TestMain(m *testing.M) {
	if os.Getenv("SEND_AND_EXIT") == "" {
		goleak.VerifyTestMain(m)
	}
	if err := sendonly.Send(ShipOrder{OrderID: "42"}, "shipping"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func TestSendNeedsNoSetUpAndOutlivesItsProcess(t *testing.T) {
	sender := exec.Command(demo.Must(os.Executable()))
	sender.Dir, sender.Env = t.TempDir(), []string{"SEND_AND_EXIT=1"}
	if out, err := sender.CombinedOutput(); err != nil || !strings.Contains(string(out), "embedded file") {
		t.Fatalf("%v: %s", err, out)
	}

	t.Setenv("SAGABUS_URL", "sqlite:"+filepath.Join(sender.Dir, ".sagabus", "bus.db"))
	ctx, stop := context.WithCancel(t.Context())
	c := handlers.NewContainer("shipping")
	var got ShipOrder
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m ShipOrder) error {
		got = m
		stop()
		return nil
	})
	if err := c.Run(ctx); err != nil || got.OrderID != "42" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABadSendNamesItsCauseAndSendsNothing(t *testing.T) {
	type unencodable struct{ C chan int }
	queues := memory.NewTransport()
	client := sendonly.New(backend.New(queues, memory.NewStore(), memory.NewBlobs()))
	send := func(msg any, opts ...bus.Option) error { return client.Send(t.Context(), msg, "shipping", opts...) }
	for cause, err := range map[string]error{
		"message is nil":        send(nil),
		"nil *sendonly_test":    send((*ShipOrder)(nil)),
		"declare a named type":  send(map[string]int{}),
		"cannot be written":     send(unencodable{}),
		"the message id":        send(ShipOrder{}, bus.WithID("")),
		"the session key":       send(ShipOrder{}, bus.InSession(strings.Repeat("k", 1025))),
		"hold up its whole":     send(ShipOrder{}, bus.InSession("k"), bus.After(time.Hour)),
		"time to live":          send(ShipOrder{}, bus.WithTTL(0)),
		"too far off":           send(ShipOrder{}, bus.At(time.Now().AddDate(9000, 0, 0))),
		"must be UTF-8":         send(ShipOrder{}, bus.WithHeader("h", "\xff")),
		"not a service name":    send(ShipOrder{}, bus.WithReplyTo("a/b")),
		"not a topic name":      client.Publish(t.Context(), ShipOrder{}, ""),
		"WithRetention got -1s": sendonly.New(backend.New(queues, nil, nil, backend.WithRetention(-time.Second))).Send(t.Context(), ShipOrder{}, "shipping"),
	} {
		if !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
	if made := demo.Must(queues.Queues(t.Context(), "")); len(made) > 0 {
		t.Errorf("something was sent to %v", made)
	}
}
