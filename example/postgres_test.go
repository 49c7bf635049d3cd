package main

import (
	"testing"

	"github.com/sagabus/sagabus/test/testserver/postgres"
)

func TestItRunsOnPostgreSQL(t *testing.T) {
	t.Parallel()
	goShopping(t, t.TempDir(), postgres.Start(t).URL)
}
