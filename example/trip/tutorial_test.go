package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The commands of the tutorial, against the program as its own process.
func TestAPoisonedBookingIsFoundAndMended(t *testing.T) {
	bin, dir := t.TempDir(), t.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", bin+string(os.PathSeparator), ".", "../../cmd/sagabus").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(bin, program), args...)
		cmd.Dir, cmd.Env = dir, []string{"SAGABUS_URL="}
		return cmd
	}
	program := command("trip")
	defer func() {
		stop()
		_ = program.Wait() // it was killed
	}()
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	until := func(want, line, input string) (text string) {
		t.Helper()
		for !strings.Contains(text, want) {
			cmd := command("sagabus", strings.Fields(line)...)
			cmd.Stdin = strings.NewReader(input)
			out, _ := cmd.CombinedOutput() // what is not there yet is an error
			if ctx.Err() != nil {
				t.Fatalf("sagabus %s never printed %q:\n%s", line, want, text)
			}
			text = strings.Join(strings.Fields(string(out)), " ")
		}
		return text
	}

	until("import", "send trips main.BookTrip --id import", `{"ID":"rome","Nights":2} {"ID":"oslo","Nights":0}`)
	until("Status completed", "sagas show rome", "")
	until("main.BookHotel is poisoned in hotels: cannot book 0 nights", "sagas show oslo", "")
	_, row, _ := strings.Cut(until("main.BookHotel", "poison list hotels", ""), "ERROR hotels ")
	until("Retried 1 message.", "poison retry hotels "+strings.Fields(row)[0]+" --body -", `{"ID":"oslo","Nights":3}`)
	until("Status completed", "sagas show oslo", "")
}
