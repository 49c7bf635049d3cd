package speed

import (
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

var onPostgres = target{"postgres", 50_000, 5000, func(tb testing.TB) opener {
	server := postgres.Start(tb)
	return func() *backend.Backend { return workload.Open(tb, server.NewDatabase(tb)) }
}}
