package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/backend/postgres"
)

func ExampleOpen() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	b, err := postgres.Open(ctx, pool)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close() // leaves the pool open
}
