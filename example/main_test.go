package main

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/azurite"
)

// asProgram makes the test binary run as the example itself.
const asProgram = "SAGABUS_EXAMPLE_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// program runs in dir, with no setting but the URL, which may be empty.
func program(t *testing.T, dir, url string, args ...string) (*exec.Cmd, *bytes.Buffer) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd, out := exec.CommandContext(ctx, self, args...), new(bytes.Buffer)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, out, out
	cmd.Env = []string{asProgram + "=1", "SAGABUS_URL=" + url}
	return cmd, out
}

func goShopping(t *testing.T, dir, url string, args ...string) {
	t.Helper()
	cmd, out := program(t, dir, url, args...)
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	for _, want := range []string{
		"-1  shipped", "-2  cancelled  the card was declined", "with an attachment of 1048576 bytes",
		"so the payment is refunded", "-5  cancelled  not paid in time", "2 shipped, 3 cancelled",
	} {
		if strings.Count(out.String(), want) != 1 {
			t.Fatalf("want %q once in:\n%s", want, out)
		}
	}
}

func TestItRunsTwiceWithNothingConfigured(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	goShopping(t, dir, "")
	goShopping(t, dir, "")
}

func TestItLeavesAHistoryToLookAt(t *testing.T) {
	t.Parallel()
	url := "sqlite:" + filepath.Join(t.TempDir(), "shop.db")
	goShopping(t, t.TempDir(), url)
	b, err := backend.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if isUsed, err := history.IsUsed(t.Context(), seam.Open(b)); !isUsed {
		t.Errorf("there is no history: %v", err)
	}
}

func TestEachServiceRunsAsItsOwnProcess(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot interrupt another process")
	}
	dir := t.TempDir()
	url := "sqlite:" + filepath.Join(dir, "shop.db")
	for name := range services {
		cmd, out := program(t, dir, url, "-only", name)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		defer func() {
			_ = cmd.Process.Signal(os.Interrupt) // Wait reports an early exit
			if err := cmd.Wait(); err != nil {
				t.Errorf("%s did not stop cleanly: %v\n%s", name, err, out)
			}
		}()
	}
	goShopping(t, dir, url, "-only", " Customer ")
}

func TestItRunsOnAzureStorage(t *testing.T) {
	t.Parallel()
	goShopping(t, t.TempDir(), azurite.Start(t).URL)
}

func TestServingOpensTheShopFrontAndTheDashboard(t *testing.T) {
	t.Parallel()
	port := testserver.FreePort(t)
	cmd, out := program(t, t.TempDir(), "", "-serve", "-addr", testserver.Addr(port))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	stop := func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
	}
	defer stop()
	for giveUp := time.Now().Add(time.Minute); testserver.Listening(port)() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			stop()
			t.Fatalf("nothing listens:\n%s", out)
		}
	}
	defer http.DefaultClient.CloseIdleConnections()
	for _, path := range []string{"/", "/dashboard/"} {
		response, err := http.Get("http://" + testserver.Addr(port) + path)
		if err != nil {
			t.Fatal(err)
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Errorf("%s answers %s", path, response.Status)
		}
	}
}

func TestAnUnknownPartIsRefused(t *testing.T) {
	cmd, out := program(t, t.TempDir(), "", "-only", "warehouse")
	if cmd.Run() == nil || !strings.Contains(out.String(), "pass order, payment, shipping or customer") {
		t.Errorf("got %s", out)
	}
}
