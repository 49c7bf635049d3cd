package peers

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/sagabus/sagabus/test/internal/workload"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

func dbosOnPostgres(t *testing.T, _ string, n int) workload.Result {
	url := newDatabase(t)
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "shop", ApplicationVersion: "1", SystemDBPool: newPool(t, url), Logger: workload.Warnings(t)})
	workload.Must(t, err)
	dbos.RegisterWorkflow(ctx, dbosOrder)
	workload.Must(t, dbos.Launch(ctx))
	t.Cleanup(func() { workload.Must(t, dbos.Shutdown(ctx, time.Minute)) })
	result := workload.Timed(n, func() {
		workload.Parallel(t, n, func(number int) error {
			handle, err := dbos.RunWorkflow(ctx, dbosOrder, workload.NewMessage(number))
			if err == nil {
				_, err = handle.GetResult()
			}
			return err
		})
	})
	expectCount(t, url, "dbos.workflow_status WHERE status = 'SUCCESS'", n)
	expectCount(t, url, "dbos.operation_outputs", 2*n)
	return result
}

// riverOnPostgres returns a client on a pool of its own. With no workers it only inserts.
func riverOnPostgres(t *testing.T, url string, config *river.Config, workers int, work func(workload.Message)) *river.Client[pgx.Tx] {
	driver := riverpgxv5.New(newPool(t, url))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: workload.Warnings(t)})
	workload.Must(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	workload.Must(t, err)
	config.Logger = workload.Warnings(t)
	if workers > 0 {
		config.Workers, config.Queues = river.NewWorkers(), map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}}
		river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverJob]) error {
			work(workload.Message(job.Args))
			return nil
		}))
	}
	client, err := river.NewClient(driver, config)
	workload.Must(t, err)
	return client
}

func riverSendOnPostgres(t *testing.T, _ string, n int) workload.Result {
	url := newDatabase(t)
	client := riverOnPostgres(t, url, &river.Config{}, 0, nil)
	result := workload.Timed(n, func() {
		workload.Parallel(t, n, func(i int) error {
			_, err := client.Insert(t.Context(), riverJob(workload.NewMessage(i)), nil)
			return err
		})
	})
	expectCount(t, url, "river_job", n)
	return result
}

func riverConsumeOnPostgres(workers int) run {
	return func(t *testing.T, _ string, n int) workload.Result {
		url, tally := newDatabase(t), workload.NewTally(n)
		client := riverOnPostgres(t, url, &river.Config{FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin}, workers, tally.Add)
		jobs := make([]river.InsertManyParams, n)
		for i := range jobs {
			jobs[i].Args = riverJob(workload.NewMessage(i))
		}
		for batch := range slices.Chunk(jobs, 2000) {
			_, err := client.InsertMany(t.Context(), batch)
			workload.Must(t, err)
		}
		pgtest.Do(t, url, "ANALYZE river_job") // or its plans would be those for an empty table
		result := workload.Timed(n, func() {
			workload.Must(t, client.Start(t.Context()))
			tally.Await(t)
			workload.Must(t, client.Stop(t.Context())) // writes the last completions
		})
		tally.Check(t)
		expectCount(t, url, "river_job WHERE state = 'completed'", n)
		return result
	}
}

func riverWake(t *testing.T, _ string, n int) workload.Result {
	url, handled := newDatabase(t), make(chan struct{}, 1)
	// The cooldown spaces a receiver's fetches, and a sender's notifications too.
	receiver := riverOnPostgres(t, url, &river.Config{FetchCooldown: river.FetchCooldownMin}, workload.Workers, func(workload.Message) { handled <- struct{}{} })
	sender := riverOnPostgres(t, url, &river.Config{FetchCooldown: river.FetchCooldownMin}, 0, nil)
	workload.Must(t, receiver.Start(t.Context()))
	defer func() { workload.Must(t, receiver.Stop(t.Context())) }()
	return timeWake(t, n, func() error {
		_, err := sender.Insert(t.Context(), riverJob(workload.NewMessage(0)), nil)
		return err
	}, handled)
}
