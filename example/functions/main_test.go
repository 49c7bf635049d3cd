package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/functions"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/test/testserver/functionshost"
)

// TestMain lets the test binary stand in for the executable.
func TestMain(m *testing.M) {
	if os.Getenv("FUNCTIONS_CUSTOMHANDLER_PORT") != "" {
		main()
		return
	}
	m.Run()
}

func TestTheLayoutIsWhatGenerateWrites(t *testing.T) {
	dir := t.TempDir()
	demo.Check(functions.Generate(dir, executable, services()...))
	for _, path := range append(demo.Must(filepath.Glob(filepath.Join(dir, "*", "*.json"))), filepath.Join(dir, "host.json")) {
		name := demo.Must(filepath.Rel(dir, path))
		if committed, _ := os.ReadFile(name); !bytes.Equal(bytes.ReplaceAll(committed, []byte("\r"), nil), demo.Must(os.ReadFile(path))) {
			t.Errorf("%s is out of date: run go generate", name)
		}
	}
}

func TestOrdersShipUnderAHostThatKillsTheApp(t *testing.T) {
	storage, port := azurite.Start(t).URL, testserver.FreePort(t)
	t.Setenv("AzureWebJobsStorage", storage)
	t.Setenv("FUNCTIONS_CUSTOMHANDLER_PORT", strconv.Itoa(port))
	app := testserver.Start(t, testserver.Command{Path: demo.Must(os.Executable()), Ready: testserver.Listening(port)})
	host := functionshost.Start(t, ".", storage, "http://"+testserver.Addr(port))
	host.OnKill(app.Restart)

	b := demo.Must(backend.Open(t.Context(), storage))
	defer b.Close()
	for _, id := range []string{"1", "2"} {
		demo.Check(sendonly.New(b).Send(t.Context(),
			order.Place{OrderID: id, Item: "a poster", Cents: 1550, Card: "visa", Address: "12 Harbour Road", Attachment: make([]byte, 100<<10)}, order.Service))
		for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
			stored, err := orderservice.NewReader(b).Get(t.Context(), id)
			if stored.Status == saga.Completed {
				break
			}
			if time.Now().After(deadline) || host.Kills() == 0 && host.Failures() > 0 {
				t.Fatalf("the order is %q (%v) after %d failed invocations:\n%s", stored.Status, err, host.Failures(), app.Output())
			}
		}
		host.Kill()
	}
}
