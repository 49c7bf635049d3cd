package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

func checkSays(t *testing.T, dir, url string, code int, want string, args ...string) {
	t.Helper()
	cmd, out := program(t, dir, url, append(args, "-check")...)
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code || !strings.Contains(out.String(), want) {
		t.Fatalf("%v, want the exit code %d and %q:\n%s", err, code, want, out)
	}
}

func TestTheCheckFailsOnAFinding(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	url := "sqlite:" + filepath.Join(dir, "shop.db")
	b := demo.Must(backend.Open(t.Context(), url))
	defer b.Close()
	client := sendonly.New(b)

	demo.Check(client.Send(t.Context(), order.Place{OrderID: "42"}, order.Service))
	checkSays(t, dir, url, 0, "order: no findings\n  checked: queued messages 1")

	demo.Check(client.Send(t.Context(), bus.Raw{Type: "payment.Charge", Body: []byte(`{"Cents":"ten"}`)}, payment.Service, bus.WithID("old")))
	checkSays(t, dir, url, 1, `queued messages: payment.Charge: does not decode (1, such as "old")`)
	checkSays(t, dir, url, 0, "order: no findings", "-only", "order")
}

func TestTheCheckCreatesNoFileAndNoSchema(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	checkSays(t, dir, "", 0, "no program has set it up")
	if files, err := os.ReadDir(dir); len(files) > 0 || err != nil {
		t.Errorf("the folder has %v, %v", files, err)
	}
	url := postgres.Start(t, "fsync=off").URL
	for range 2 {
		checkSays(t, dir, url, 0, "the schema sagabus: no program has set it up")
	}
}
