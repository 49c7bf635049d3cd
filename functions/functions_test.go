package functions_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const event = `{"specversion":"1.0","id":"e1","source":"web","type":"functions_test.Greet","data":{"Name":"Ada"}}`

func inMemory() handlers.Option {
	return handlers.WithBackend(backend.New(memory.NewTransport(), nil, nil))
}

func greeter(t *testing.T, handle func(*bus.Bus, Greet) error, opts ...handlers.Option) *handlers.HandlersContainer {
	c := handlers.NewContainer("greeter", opts...)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Greet) error { return handle(b, m) })
	t.Cleanup(func() { demo.Check(c.Stop(context.Background())) })
	return c
}

func ignore(*bus.Bus, Greet) error { return nil }

func request(value, metadata string) string {
	return `{"Data":{"item":` + value + `},"Metadata":{` + metadata + `}}`
}

func expect(t *testing.T, h http.Handler, path, body string, status int, part string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	if w.Code != status || !strings.Contains(w.Body.String(), part) {
		t.Errorf("%s %.80s: got %d %.300s; want %d with %q", path, body, w.Code, w.Body, status, part)
	}
}

// azureAt is an account that the tests configure and never call.
func azureAt(port int) string {
	base := "http://" + testserver.Addr(port) + "/devstoreaccount1"
	return azurite.Endpoints{Queue: base, Table: base, Blob: base}.ConnectionString()
}

func TestValuesArriveInAnyNumberOfLayers(t *testing.T) {
	h := functions.Handler(greeter(t, func(b *bus.Bus, m Greet) error {
		meta := b.Message()
		b.Logger().Info(fmt.Sprint(m.Name, meta.DequeueCount, meta.InsertedAt.UTC().Hour(), meta.NextVisibleAt.Minute(), meta.ExpiresAt.IsZero()))
		return nil
	}, inMemory()))
	const times = `,"InsertionTime":"2026-03-01T09:00:00+01:00","NextVisibleTime":"\"2026-03-01T08:10:00Z\"","ExpirationTime":"9999-12-31T23:59:59+00:00"`
	for value, count := range map[string]string{event: `2`, strconv.Quote(event): `"2"`, strconv.Quote(strconv.Quote(event)): `"\"2\""`} {
		expect(t, h, "/Greeter/", request(value, `"DequeueCount":`+count+times), http.StatusOK, "Ada2 8 10 true")
	}
}

func TestAHostThatDecodesNothing(t *testing.T) {
	t.Setenv("AzureFunctionsJobHost__extensions__queues__messageEncoding", "none")
	c := greeter(t, func(b *bus.Bus, m Greet) error { b.Logger().Info(m.Name); return nil }, inMemory())
	handlers.AcceptPlain[Greet](c)
	expect(t, functions.Handler(c), "/greeter", request(`"\"eyJOYW1lIjoiQWRhIn0=\""`, `"Id":"1"`), http.StatusOK, "msg=Ada")
}

func TestVerbatimTextNeedsAHostThatDecodesNothing(t *testing.T) {
	c := greeter(t, ignore, inMemory())
	handlers.AcceptVerbatim[Greet](c)
	expect(t, functions.Handler(c), "/greeter", request(event, ""), http.StatusInternalServerError, "messageEncoding")
}

func TestBadRequestsFail(t *testing.T) {
	h := functions.Handler(greeter(t, ignore, inMemory()))
	expect(t, h, "/other", request(event, ""), http.StatusNotFound, "no container")
	expect(t, h, "/greeter", "{", http.StatusBadRequest, "JSON")
	expect(t, h, "/greeter", "{}", http.StatusBadRequest, "one message")
	expect(t, h, "/greeter", request(strconv.Quote(strings.Repeat("x", 5<<20)), ""), http.StatusBadRequest, "too large")
	twice := greeter(t, ignore, inMemory())
	expect(t, functions.Handler(twice, twice), "/greeter", request(event, ""), http.StatusInternalServerError, "two functions")
}

type refusingTransport struct{ transport.Transport }

func (refusingTransport) Send(context.Context, []transport.Message) error {
	return transport.ErrQueueNotFound
}

func TestARetryThatCannotBeQueuedIsLeftToTheHost(t *testing.T) {
	c := greeter(t, func(*bus.Bus, Greet) error { return errors.New("no") }, handlers.WithBackend(backend.New(refusingTransport{memory.NewTransport()}, nil, nil)))
	expect(t, functions.Handler(c), "/greeter", request(event, ""), http.StatusInternalServerError, "queue not found")
}

func TestTheServiceMustUseTheHostsQueue(t *testing.T) {
	for want, env := range map[string][]string{
		"set AzureWebJobsStorage": nil,
		"has no storage":          {"SAGABUS_URL", "sqlite:bus.db"},
		"drop SAGABUS_URL":        {"SAGABUS_URL", "sqlite:bus.db", "AzureWebJobsStorage", azureAt(1)},
		"one account":             {"SAGABUS_URL", azureAt(2), "AzureWebJobsStorage", azureAt(1)},
		"SAGABUS_PREFIX":          {"SAGABUS_PREFIX", "test", "AzureWebJobsStorage", azureAt(1)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			c := greeter(t, ignore)
			demo.Check(functions.Generate(".", "handler", c))
			for i := 0; i < len(env); i += 2 {
				t.Setenv(env[i], env[i+1])
			}
			expect(t, functions.Handler(c), "/greeter", request(event, ""), http.StatusInternalServerError, want)
		})
	}
}

func TestGenerateKeepsHostJSONAndLeavesSettingsToTheHost(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SAGABUS_PREFIX", "test")
	demo.Check(os.WriteFile("host.json", []byte("{ /* ours */ }"), 0o600))
	demo.Check(functions.Generate(".", "handler", handlers.NewContainer("%Queues:Orders%")))
	for path, want := range map[string]string{"host.json": "ours", "queues-orders/function.json": `"test-%Queues:Orders%"`, "sagabus-housekeeping/function.json": "timerTrigger"} {
		if got := string(demo.Must(os.ReadFile(path))); !strings.Contains(got, want) {
			t.Errorf("%s lacks %s: %s", path, want, got)
		}
	}
	for _, name := range []string{"../up", "../%up%", "1st"} {
		if err := functions.Generate(".", "handler", handlers.NewContainer(name)); err == nil {
			t.Errorf("%s was taken for a function's name", name)
		}
	}
}

func TestRunLetsAHandlerFinish(t *testing.T) {
	if err := functions.Run(t.Context()); !strings.Contains(fmt.Sprint(err), "func start") {
		t.Errorf("outside a host: %v", err)
	}
	port := testserver.FreePort(t)
	t.Setenv("FUNCTIONS_CUSTOMHANDLER_PORT", strconv.Itoa(port))
	t.Setenv("AzureWebJobsStorage", azureAt(1))
	await := func(isListening bool) {
		for deadline := time.Now().Add(time.Minute); (testserver.Listening(port)() == nil) != isListening && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	c := greeter(t, func(*bus.Bus, Greet) error {
		stop()
		await(false)
		return nil
	})
	ended := make(chan error)
	go func() { ended <- functions.Run(ctx, c) }()
	await(true)
	response, err := http.Post("http://"+testserver.Addr(port)+"/greeter", "application/json", strings.NewReader(request(event, "")))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := <-ended; err != nil || response.StatusCode != http.StatusOK || c.Stats() != (handlers.Stats{Handled: 1}) || seam.Open(c).Current() != nil {
		t.Errorf("got %v, status %d and a container with %+v", err, response.StatusCode, c.Stats())
	}
}
