package peers

import (
	"context"
	"testing"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite" // its SQLite support

	"github.com/sagabus/sagabus/test/internal/workload"
)

// dbosOrder is recorded as a start, a payment, a shipment and an end.
func dbosOrder(ctx dbos.Context, m workload.Message) (int, error) {
	for _, name := range []string{"pay", "ship"} {
		step := func(context.Context) (workload.Message, error) { return m, nil }
		if _, err := dbos.RunAsStep(ctx, step, dbos.WithStepName(name)); err != nil {
			return 0, err
		}
	}
	return m.Number, nil
}

// withDBOS gives the work a function that runs an order to its end, and expects
// n calls of it.
func withDBOS(t *testing.T, connections, n int, work func(order func(int) error) workload.Result) workload.Result {
	db := openSQLite(t, connections, full)
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "shop", ApplicationVersion: "1", SQLiteSystemDB: db, Logger: workload.Warnings(t)})
	workload.Must(t, err)
	dbos.RegisterWorkflow(ctx, dbosOrder)
	workload.Must(t, dbos.Launch(ctx))
	t.Cleanup(func() { workload.Must(t, dbos.Shutdown(ctx, time.Minute)) })
	result := work(func(number int) error {
		handle, err := dbos.RunWorkflow(ctx, dbosOrder, workload.NewMessage(number))
		if err == nil {
			_, err = handle.GetResult()
		}
		return err
	})
	expectRows(t, db, full, "workflow_status WHERE status = 'SUCCESS'", n)
	expectRows(t, db, full, "operation_outputs", 2*n)
	return result
}

func dbosOrders(connections int) run {
	return func(t *testing.T, _ string, n int) workload.Result {
		return withDBOS(t, connections, n, func(order func(int) error) workload.Result {
			return workload.Timed(n, func() { workload.Parallel(t, n, order) })
		})
	}
}

func dbosIdleOrder(t *testing.T, _ string, n int) workload.Result {
	return withDBOS(t, 1, workload.WarmUp+n, func(order func(int) error) workload.Result {
		return workload.Alone(n, func() { workload.Must(t, order(0)) })
	})
}
