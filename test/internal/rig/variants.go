package rig

import (
	"testing"

	"github.com/sagabus/sagabus/test/testserver/postgres"
	"github.com/sagabus/sagabus/test/testserver/rabbitmq"
)

// variants are other ways to set up a kind, which is named before the plus sign.
var variants = []kind{
	{"postgres+pgbouncer", func(t *testing.T) func(*Rig) {
		server := postgres.Start(t, "fsync=off")
		url := server.Bouncer(t, server.URL)
		return func(r *Rig) { r.URL = url + "&pool_max_conns=2&schema=" + r.Prefix }
	}},
	{"rabbitmq+postgres", func(t *testing.T) func(*Rig) {
		url, asStore := rabbitmq.Start(t).URL, onPostgres(t)
		return func(r *Rig) {
			asStore(r)
			r.URL, r.StoreURL = url, r.URL
		}
	}},
}

// RunOnVariants is [Run] on PostgreSQL behind PgBouncer with a pool of two
// connections, and on RabbitMQ with its store and blobs in PostgreSQL.
func RunOnVariants(t *testing.T, scenarios []Scenario) { runOn(t, variants, scenarios) }
