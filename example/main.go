// Command example is a shop of three services: order, payment and shipping.
//
//	go run ./example                  # run them all, place a few orders and exit
//	go run ./example -serve           # run them all behind a shop front and the dashboard
//	go run ./example -only payment    # run one service until it is interrupted
//	go run ./example -check           # say whether this build can read what is waiting, and exit with 1 if not
//	go run ./example -only customer   # place the orders with services that run elsewhere
//
// It uses an embedded file, or the back end that SAGABUS_URL names. Its own tables,
// the orders and the ledger, are in .sagabus/shop.db.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/backend/postgres" // lets SAGABUS_URL be a postgres:// URL
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/example/shipping"
	"github.com/sagabus/sagabus/example/shipping/shippingservice"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/example/web"
	"github.com/sagabus/sagabus/handlers"
)

const customer = "customer"

var services = map[string]func(...handlers.Option) *handlers.HandlersContainer{
	order.Service:    orderservice.NewContainer,
	payment.Service:  paymentservice.NewContainer,
	shipping.Service: shippingservice.NewContainer,
}

type flags struct {
	only, addr   string
	serve, check bool
}

func main() {
	var f flags
	flag.StringVar(&f.only, "only", "", "run one part: order, payment, shipping or customer")
	flag.BoolVar(&f.serve, "serve", false, "open the shop front and the dashboard in place of the scripted customer")
	flag.StringVar(&f.addr, "addr", "127.0.0.1:8080", "the loopback address for -serve")
	flag.BoolVar(&f.check, "check", false, "check this build against what waits in the back end, and run nothing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, f, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, f flags, out io.Writer) (err error) {
	only := strings.ToLower(strings.TrimSpace(f.only))
	if only != "" && only != customer && services[only] == nil {
		return fmt.Errorf("the shop has no part %q: pass order, payment, shipping or customer to -only", only)
	}
	if f.check {
		return check(ctx, only, out)
	}
	b, err := backend.FromEnv(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	db, err := shopdb.Open(ctx, b, ".sagabus")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	// Someone is watching, so idle services look at their queues often, and keep
	// the history that the dashboard and "sagabus trace" show.
	opts := []handlers.Option{handlers.WithBackend(b), handlers.WithMaxPollInterval(250 * time.Millisecond), handlers.WithHistory()}
	ctx, closeShop := context.WithCancel(ctx)
	defer closeShop()
	parts, ctx := errgroup.WithContext(ctx)
	for name, newContainer := range services {
		c := newContainer(opts...)
		if name == payment.Service {
			c = paymentservice.NewContainerWithLedger(db.Outbox, paymentservice.NewProvider(), opts...)
		}
		if only == "" || only == name {
			parts.Go(func() error { return c.Run(ctx) })
		}
	}
	if f.serve {
		parts.Go(func() error { return web.Serve(ctx, b, db, f.addr, out, opts...) })
	} else if only == "" || only == customer {
		parts.Go(func() error {
			defer closeShop()
			return shop(ctx, b, db, opts, out)
		})
	}
	return parts.Wait()
}
