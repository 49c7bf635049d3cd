package azureblob_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/claimcheck/azureblob"
	"github.com/sagabus/sagabus/claimcheck/claimchecktest"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	url := azureguard.ConformanceURL(t)
	claimchecktest.Run(t, func(t *testing.T) claimcheck.Store { return open(t, url, claimcheck.Settings{}) })
}

func open(t *testing.T, url string, s claimcheck.Settings) claimcheck.Store {
	t.Helper()
	opened, err := azureblob.Open(t.Context(), url, s)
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
