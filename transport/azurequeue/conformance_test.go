package azurequeue_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/azurequeue"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	url := azureguard.ConformanceURL(t)
	transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t, url, transport.Settings{}) }, transporttest.Options{})
}

func open(t *testing.T, url string, s transport.Settings) transport.Transport {
	t.Helper()
	opened, err := azurequeue.Open(t.Context(), url, s)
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
