package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	ledgerDB      struct{}
	needsDatabase struct{}
	firstTwin     struct{}
	secondTwin    struct{}
)

func (*needsDatabase) Handle(context.Context, *bus.Bus, firstTwin) error { return nil }
func (firstTwin) MessageName() string                                    { return "shop.Twin" }
func (secondTwin) MessageName() string                                   { return "shop.Twin" }

func ignore[M any](context.Context, *bus.Bus, M) error    { return nil }
func topLevel(context.Context, *bus.Bus, firstTwin) error { return nil }

func queuesOnly() *backend.Backend { return backend.New(memory.NewTransport(), nil, nil) }

func wantAll(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%q is missing from: %v", part, err)
		}
	}
}

func TestStartReportsEveryMistakeAtOnce(t *testing.T) {
	c := handlers.NewContainer("bad name", handlers.WithBackend(queuesOnly()), handlers.WithConcurrency(0))
	c.Provide(func(*ledgerDB) *needsDatabase { return nil }, "no function")
	handlers.Inject[*needsDatabase](c)
	handlers.RegisterFunc(c, ignore[firstTwin], handlers.Named("same"))
	handlers.RegisterFunc(c, ignore[*firstTwin], handlers.Named("same"))
	handlers.RegisterFunc(c, ignore[secondTwin])
	handlers.RegisterFunc(c, ignore[string])
	handlers.Register[firstTwin](c, nil)
	c.Subscribe("news", handlers.Where("total >"))
	c.Subscribe("bad/topic")

	wantAll(t, c.Start(t.Context()),
		`"bad name" is not a service name`, "WithConcurrency got 0", "missing type: *handlers_test.ledgerDB", "no function",
		"same takes *handlers_test.firstTwin twice", `share the wire name "shop.Twin"`, "string cannot be a message",
		"is nil", `"total >" of the topic news: at position`, `"bad/topic" is not a topic name`)
}

func TestPlainHandlersNeedNoStoreAndTheRestSaysWhatToSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := queuesOnly()
		c := handlers.NewContainer("plain", handlers.WithBackend(b))
		handlers.RegisterFunc(c, ignore[firstTwin])
		client := sendonly.New(b)
		if err := errors.Join(c.Start(t.Context()), client.Send(t.Context(), firstTwin{}, "plain")); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if handled := c.Stats().Handled; handled != 1 || c.Stop(t.Context()) != nil {
			t.Errorf("handled %d", handled)
		}
		c.Subscribe("news")
		_, scheduleErr := client.Schedule(t.Context(), firstTwin{}, "plain", time.Now())
		for _, err := range []error{
			c.Start(t.Context()), scheduleErr, client.Publish(t.Context(), firstTwin{}, "news"),
			client.Send(t.Context(), firstTwin{}, "plain", bus.InSession("k")),
			client.Send(t.Context(), bus.Raw{Type: "t", Body: make([]byte, 1<<20)}, "plain"),
		} {
			wantAll(t, err, "SAGABUS_STORE_URL")
		}
	})
}

// The names go into the ids of sends, so they must not depend on the build.
func TestDefaultHandlerNames(t *testing.T) {
	var got []string
	c := handlers.NewContainer("names", handlers.WithBackend(queuesOnly()),
		handlers.WithMiddleware(func(_ context.Context, b *bus.Bus, _ any, _ func(context.Context) error) error {
			got = append(got, b.Message().Handler)
			return nil
		}))
	h := &needsDatabase{}
	handlers.Register(c, h)
	handlers.RegisterFunc(c, h.Handle)
	handlers.RegisterFunc(c, topLevel)
	for range 2 {
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, firstTwin) error { return nil })
	}
	if err := errors.Join(c.Invoke(t.Context(), firstTwin{}), c.Stop(t.Context())); err != nil {
		t.Fatal(err)
	}
	const want = "handlers_test.needsDatabase handlers_test.(*needsDatabase).Handle handlers_test.topLevel func func#2"
	if strings.Join(got, " ") != want {
		t.Errorf("got %v", got)
	}
}

func TestRunDrainsAndTheLoggerNamesTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		b := queuesOnly()
		c := handlers.NewContainer("slow", handlers.WithBackend(b), handlers.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		ctx, stop := context.WithCancel(t.Context())
		handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, _ firstTwin) error {
			stop()
			time.Sleep(24 * time.Second)
			b.Logger().Info("finished", "context", ctx.Err())
			return nil
		})
		if err := errors.Join(sendonly.New(b).Send(ctx, firstTwin{}, "slow", bus.WithID("m-1")), c.Run(ctx)); err != nil {
			t.Fatal(err)
		}
		wantAll(t, errors.New(log.String()), "service=slow", "message_type=shop.Twin", "message_id=m-1", "correlation_id=m-1", "context=<nil>")
	})
}

func TestASecondStartAndALateRegistrationAreRefused(t *testing.T) {
	c := handlers.NewContainer("twice", handlers.WithBackend(queuesOnly()))
	if err := c.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer func() {
		wantAll(t, errors.Join(fmt.Errorf("%v", recover()), c.Stop(t.Context())), "register everything before Start")
	}()
	wantAll(t, c.Start(t.Context()), "already running")
	handlers.RegisterFunc(c, topLevel)
}
