package handlers_test

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type LocateInvoice struct{ Name string }

// A name between percent signs comes from the environment or a settings file.
func ExampleNewContainer_settings() {
	b, done := demo.Backend()
	defer done()
	defer demo.InFolderWith("appsettings.json", `{"Queues": {"Billing": "billing-eu"}}`)()
	names := make(chan string)

	c := handlers.NewContainer("%Queues:Billing%", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m LocateInvoice) error {
		names <- m.Name
		return nil
	})
	defer demo.Start(c)()

	demo.Check(sendonly.New(b).Send(context.Background(), LocateInvoice{Name: "may.pdf"}, "billing-eu"))
	fmt.Println(<-names)
	// Output: may.pdf
}

type InvoiceLocator struct{ blobs *azblob.Client }

func NewInvoiceLocator(blobs *azblob.Client) *InvoiceLocator { return &InvoiceLocator{blobs} }

func (l *InvoiceLocator) Handle(_ context.Context, _ *bus.Bus, m LocateInvoice) error {
	fmt.Println(l.blobs.ServiceClient().NewContainerClient("invoices").NewBlobClient(m.Name).URL())
	return nil
}

// On Azure Storage the container provides the account's clients. This example
// runs on the embedded file, and so brings its own.
func ExampleHandlersContainer_Provide_azureClients() {
	b, done := demo.Backend()
	defer done()

	c := handlers.NewContainer("billing", handlers.WithBackend(b))
	c.Provide(NewInvoiceLocator, func() (*azblob.Client, error) {
		return azblob.NewClientWithNoCredential("https://blobs.example.com/", nil)
	})
	handlers.Inject[*InvoiceLocator](c)
	defer demo.Start(c)()

	demo.Check(c.Invoke(context.Background(), LocateInvoice{Name: "may.pdf"}))
	// Output: https://blobs.example.com/invoices/may.pdf
}
