package azuretable_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/azuretable"
	"github.com/sagabus/sagabus/persistence/persistencetest"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	url := azureguard.ConformanceURL(t)
	persistencetest.Run(t, func(t *testing.T) persistence.Store { return open(t, url, persistence.Settings{}) })
}

func open(t *testing.T, url string, s persistence.Settings) persistence.Store {
	t.Helper()
	opened, err := azuretable.Open(t.Context(), url, s)
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
