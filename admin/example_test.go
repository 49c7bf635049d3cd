package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/sendonly"
)

type Charge struct{ Cents int }

func clearPayments(ctx context.Context, b *backend.Backend) error {
	ops := admin.New(b)
	if err := ops.Pause(ctx, "payments"); err != nil {
		return err
	}
	removed, err := ops.Purge(ctx, "payments")
	if err != nil {
		return err
	}
	fmt.Println("removed:", removed)
	return ops.Resume(ctx, "payments")
}

func retryTimeouts(ctx context.Context, ops *admin.Client) error {
	failed, err := ops.ListPoison(ctx, admin.PoisonQuery{Service: "payments", Error: "timeout"})
	if err != nil {
		return err
	}
	retried, err := ops.RetryPoison(ctx, failed.Messages)
	fmt.Println("retried:", retried)
	return err
}

func Example() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "sagabus")
	check(err)
	defer os.RemoveAll(folder)
	b, err := backend.Open(ctx, "sqlite:"+filepath.Join(folder, "bus.db"))
	check(err)
	defer b.Close()

	check(sendonly.New(b).Send(ctx, Charge{Cents: 500}, "payments"))
	check(clearPayments(ctx, b))
	check(retryTimeouts(ctx, admin.New(b)))
	// Output:
	// removed: 1
	// retried: 0
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
