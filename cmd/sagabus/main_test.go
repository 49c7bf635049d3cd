package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// asProgram makes the test binary run as the command. These tests are of first
// mistakes; test/operations has the rest.
const asProgram = "SAGABUS_COMMAND_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

// says runs a command line in dir, with no back end in the environment.
func says(t *testing.T, dir string, code int, line, want string) string {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, strings.Fields(line)...)
	cmd.Dir, cmd.Env = dir, []string{asProgram + "=1"}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), want) {
		t.Fatalf("sagabus %s: %v, want the exit code %d and %q:\n%s", line, err, code, want, out)
	}
	return string(out)
}

func TestLookingCreatesNoFile(t *testing.T) {
	dir := t.TempDir()
	says(t, dir, exitNotFound, "queues", "there is no file")
	says(t, dir, exitNotFound, `poison list --url "SQLite:typo.db"`, "typo.db: run this in the services' folder")
	says(t, dir, 0, "__complete queues m", "")
	if files, err := os.ReadDir(dir); len(files) > 0 || err != nil {
		t.Fatalf("the folder has %v, %v", files, err)
	}
	says(t, dir, 0, "doctor --url sqlite:new.db", "new.db is new")
	says(t, dir, 0, "send mail a.B {}", "bus.db is new")
	says(t, dir, 0, "queues", "Using .sagabus/bus.db, since SAGABUS_URL is not set.\nSERVICE")
}

func TestTheSettingsFileCountsAsInAService(t *testing.T) {
	dir := t.TempDir()
	const file = `{"Values": {"SAGABUS_URL": "sqlite:shop.db", "SAGABUS_PREFIX": "dev"}}`
	if err := os.WriteFile(filepath.Join(dir, "local.settings.json"), []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	says(t, dir, 0, "send mail a.B {} --prefix dev", "shop.db is new")
	says(t, dir, 0, "peek mail", "a.B")
	says(t, dir, exitNotFound, "peek mail --prefix live", "there is no queue")
}

func TestMistypedNamesArePointedOut(t *testing.T) {
	dir := t.TempDir()
	says(t, dir, 0, "send trips BookTrip {}", "BookTrip names no package")
	says(t, dir, 0, "sagas list trips", "No saga instances")
	says(t, dir, exitNotFound, "sagas list trip", `no service "trip"`)
	says(t, dir, exitNotFound, "sagas show trip 42", `no service "trip"`)
}

func TestATraceNamesASilentServiceAndLeavesOutStacks(t *testing.T) {
	dir := t.TempDir()
	b, err := backend.Open(t.Context(), "sqlite:"+filepath.Join(dir, settings.DefaultFile))
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	m := history.Message{ID: "m", CorrelationID: "c"}
	if err := history.Put(t.Context(), seam.Open(b),
		history.Record{Service: "trips", Message: m, Start: time.Now(), Outcome: worker.Failed, Error: "panic: oh\ngoroutine 1 [running]:"},
		history.Record{Service: "trips", Message: m, Start: time.Now(), Outcome: worker.Handled, Sends: []history.Send{
			{Kind: "send", To: "hotles", ID: "a", Type: "a.B"}, {Kind: "send", To: "trips", ID: "b", Type: "a.B"},
		}},
	); err != nil {
		t.Fatal(err)
	}
	if out := says(t, dir, 0, "trace c", "no run of hotles at all"); !strings.Contains(out, "panic: oh\n") || strings.Contains(out, "no run of trips") {
		t.Error(out)
	}
}
