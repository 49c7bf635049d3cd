package functions_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

func greetAt(due time.Time) Greet { return Greet{Name: due.Format("15:04")} }

func TestOnlyAnAppWithSchedulesGetsTheirTimer(t *testing.T) {
	dir, c := t.TempDir(), greeter(t, ignore, inMemory())
	path := filepath.Join(dir, "sagabus-schedules", "function.json")
	demo.Check(functions.Generate(dir, "handler", c))
	if _, err := os.Stat(path); err == nil {
		t.Error("an app with no schedule is woken every minute")
	}
	handlers.Recurring(c, "hello", "@hourly", greetAt)
	demo.Check(functions.Generate(dir, "handler", c))
	if text := string(demo.Must(os.ReadFile(path))); !strings.Contains(text, `"schedule": "1 * * * * *"`) {
		t.Error(text)
	}
}

// Each invocation gets a process of its own, which the host never stops cleanly.
func TestTicksAreSentThoughNoProcessStaysUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queues := memory.NewTransport()
		b := backend.New(queues, memory.NewStore(), nil)
		invoke := func(after time.Duration, function, body string) {
			time.Sleep(after)
			c := greeter(t, ignore, handlers.WithBackend(b))
			handlers.Recurring(c, "hello", "*/10 * * * *", greetAt)
			expect(t, functions.Handler(c), function, body, http.StatusOK, "")
		}
		for range 25 {
			invoke(time.Minute, "/sagabus-schedules", "{}")
		}
		invoke(6*time.Minute, "/sagabus-housekeeping", "{}")
		invoke(10*time.Minute, "/greeter", request(event, ""))
		invoke(40*time.Minute, "/sagabus-schedules", "{}")

		var got []string
		for _, d := range demo.Must(queues.Peek(t.Context(), "greeter", 32)) {
			got = append(got, string(demo.Must(envelope.Parse(d.Body)).Data[9:14]))
		}
		if want := []string{"00:10", "00:20", "00:30", "00:40", "01:20"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
