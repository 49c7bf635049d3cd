package handlers_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

func ExampleAcceptPlain() {
	b, done := demo.Backend()
	defer done()
	lines := make(chan string)

	c := handlers.NewContainer("printer", handlers.WithBackend(b))
	handlers.AcceptPlain[string](c)
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, line string) error {
		lines <- line
		return nil
	})
	defer demo.Start(c)()

	demo.Check(sendonly.New(b).Send(context.Background(), "no envelope", "printer", bus.Plain()))
	fmt.Println(<-lines)
	// Output: no envelope
}

type BlobCreated struct{ URL string }

func (BlobCreated) MessageName() string { return "Microsoft.Storage.BlobCreated" }

// A host that reads the queue itself passes on each message, here Event Grid's.
func ExampleHandlersContainer_Handle_eventGrid() {
	b, done := demo.Backend()
	defer done()
	ctx := context.Background()
	c := handlers.NewContainer("uploads", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, e BlobCreated) error {
		fmt.Println(e.URL)
		return nil
	})

	text := `{"specversion": "1.0", "id": "1", "source": "/pets", "type": "Microsoft.Storage.BlobCreated", "data": {"url": "photos/cat.png"}}`
	err := c.Handle(ctx, []byte(text), handlers.WithMessageID("m-17"), handlers.WithDequeueCount(1))
	fmt.Println("delete the message:", err == nil)
	demo.Check(c.Stop(ctx))
	// Output:
	// photos/cat.png
	// delete the message: true
}

type PackOrder struct{ OrderID string }

func (PackOrder) AFBusType() string { return "Shop.Messages.PackOrder, Shop.Messages" }

func ExampleWithAFBus() {
	b, done := demo.Backend()
	defer done()
	orders := handlers.NewContainer("orders", handlers.WithBackend(b), handlers.WithAFBus("warehouse"))
	handlers.RegisterFunc(orders, func(_ context.Context, b *bus.Bus, m PackOrder) error {
		return b.Send(m, "warehouse")
	})

	// In place of the .NET service. Any service reads AFBus's format.
	packed := make(chan string)
	warehouse := handlers.NewContainer("warehouse", handlers.WithBackend(b))
	handlers.RegisterFunc(warehouse, func(_ context.Context, b *bus.Bus, m PackOrder) error {
		packed <- fmt.Sprintln(m.OrderID, b.Message().Type, b.Message().Source)
		return nil
	})
	defer demo.Start(orders, warehouse)()

	demo.Check(orders.Invoke(context.Background(), PackOrder{OrderID: "42"}))
	fmt.Print(<-packed)
	// Output: 42 Shop.Messages.PackOrder afbus:orders
}

type Archive struct{ Name string }

type ArchiveBlobs struct {
	Report io.Reader `blob:"reports/{Name}.txt"`
	Copy   io.Writer `blob:"%Archive%/{Name}.txt"`
}

func ExampleRegisterWithBlobs() {
	b, done := demo.Backend()
	defer done()
	ctx := context.Background()

	resolve := func(name string) (string, bool) { return "archive-2026", name == "Archive" }
	c := handlers.NewContainer("archiver", handlers.WithBackend(b), handlers.WithNameResolver(resolve))
	handlers.RegisterWithBlobs(c, func(_ context.Context, _ *bus.Bus, _ Archive, blobs ArchiveBlobs) error {
		_, err := io.Copy(blobs.Copy, blobs.Report)
		return err
	})
	defer demo.Start(c)()

	demo.Check(b.PutBlob(ctx, "reports/may.txt", strings.NewReader("all is well")))
	demo.Check(c.Invoke(ctx, Archive{Name: "may"}))
	archived := demo.Must(b.OpenBlob(ctx, "archive-2026/may.txt"))
	defer archived.Close()
	demo.Must(io.Copy(os.Stdout, archived))
	// Output: all is well
}
