// Command functions is the shop as an Azure Functions app. This folder is the
// app: build the executable into it, and then start or publish it.
//
//	GOOS=linux GOARCH=amd64 go build -o handler .
//	func azure functionapp publish APP --custom
package main

//go:generate go run . -generate

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/example/shipping/shippingservice"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/handlers"
)

const executable = "handler"

func services() []*handlers.HandlersContainer {
	return []*handlers.HandlersContainer{orderservice.NewContainer(), paymentservice.NewContainer(), shippingservice.NewContainer()}
}

func main() {
	generate := flag.Bool("generate", false, "write host.json and each function.json, and exit")
	flag.Parse()
	if err := run(*generate); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(generate bool) error {
	if generate {
		return functions.Generate(".", executable, services()...)
	}
	return functions.Run(context.Background(), services()...)
}
