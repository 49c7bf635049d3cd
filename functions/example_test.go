package functions_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/handlers"
)

type Greet struct{ Name string }

func ExampleHandler() {
	b, done := demo.Backend()
	defer done()
	c := handlers.NewContainer("greeter", handlers.WithBackend(b))
	defer func() { demo.Check(c.Stop(context.Background())) }()
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Greet) error {
		b.Logger().Info("Hello, " + m.Name)
		return nil
	})

	// What the host posts for a message in the queue "greeter".
	body := `{"Data": {"message": {"specversion": "1.0", "id": "1", "source": "web", "type": "functions_test.Greet", "data": {"Name": "Ada"}}}}`
	response := httptest.NewRecorder()
	functions.Handler(c).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/greeter", strings.NewReader(body)))
	fmt.Println(response.Code, response.Body)
	// Output:
	// 200 {"Outputs":{},"Logs":["level=INFO msg=\"Hello, Ada\" message_type=functions_test.Greet message_id=1 correlation_id=1 handler=func"],"ReturnValue":null}
}

func ExampleGenerate() {
	dir := demo.Must(os.MkdirTemp("", "app"))
	defer os.RemoveAll(dir)

	demo.Check(functions.Generate(dir, "handler", handlers.NewContainer("orders"), handlers.NewContainer("shipping")))
	for _, entry := range demo.Must(os.ReadDir(dir)) {
		fmt.Println(entry.Name())
	}
	// Output:
	// host.json
	// orders
	// sagabus-housekeeping
	// shipping
}
