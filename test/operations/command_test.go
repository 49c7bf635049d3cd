package operations

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver"
)

type shell struct {
	*rig.Rig
	program, input, keys string
}

func (s shell) typing(input string) shell { s.input = input; return s }

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), s.program, args...)
	cmd.Env, cmd.Stdin = []string{"SAGABUS_URL=" + s.URL, "SAGABUS_PREFIX=" + s.Prefix, "SAGABUS_KEYS=" + s.keys}, strings.NewReader(s.input)
	return cmd
}

// run checks the exit code, and returns standard output and standard error.
func (s shell) run(code int, args ...string) (string, string) {
	s.Helper()
	var stdout, stderr strings.Builder
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		s.Fatalf("sagabus %q: %v, want the exit code %d\n%s%s", args, err, code, &stdout, &stderr)
	}
	return stdout.String(), stderr.String()
}

func (s shell) says(code int, line string, texts ...string) {
	s.Helper()
	stdout, stderr := s.run(code, strings.Fields(line)...)
	s.Contains(strings.Join(strings.Fields(stdout+stderr), " "), texts...)
}

func decoded[T any](s shell, args ...string) (value T) {
	s.Helper()
	stdout, _ := s.run(0, append(args, "--json")...)
	s.Must(json.Unmarshal([]byte(stdout), &value))
	return value
}

func TestCommand(t *testing.T) {
	program := filepath.Join(t.TempDir(), "sagabus.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../../cmd/sagabus").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, test := range map[string]func(shell){
		"answers the question on call": onCall, "reads JSON as people save it": savedJSON, "keeps text inert": inertText,
		"takes the manual's posts": manualOverHTTP, "serves the gateway behind a token": gatewayNeedsItsToken,
		"lists and fires schedules":      listsAndFiresSchedules,
		"shows, hides and rotates keys":  managesKeys,
		"compacts a file that is in use": compactsAFileInUse, "pauses, purges and ends sagas": controls,
		"explains mistakes": mistakes, "serves the dashboard behind a password": servesDashboard,
		"shows joins":                     showsJoins,
		"leads from a key to its failure": withoutHistory,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(shell{Rig: rig.On(t, "sqlite"), program: program})
		})
	}
	for name, test := range map[string]func(shell){"answers the question on call": onCall, "serves the dashboard": servesDashboard, "migrates": migrates, "takes the manual's SQL": manualWithSQL} {
		t.Run("on PostgreSQL "+name, func(t *testing.T) {
			t.Parallel()
			test(shell{Rig: rig.On(t, "postgres"), program: program})
		})
	}
}

func onCall(s shell) {
	shop := oncall.Start(s.Rig)
	shop.Incident()
	s.says(0, "queues", "payments 0 0 0 0 0 2 payments-poison")
	s.says(0, "subscriptions", "sales shipping Region = 'eu' ", "shipping.ShipOrder")
	s.says(0, "sagas list --stuck", "orders order 42 running", "stuck: payments.Charge is poisoned in payments: charging order 42")
	s.says(0, "sagas show 42", "Status running", "Timeout orders.PaymentLate", `Stage="paying"`, "poisoned payments", "poisoned, in the poison queue as ")
	s.says(0, "trace 42 --logs", "poisoned (attempt 2): charging order 42: the gateway timed out", "INFO charging the card card=visa", "due in ")
	s.says(0, "poison list --causes", " 2 payments payments.Charge")
	s.says(1, "doctor --strict", "ok queues", "found 3 services", "messages have failed in payments (2)")
	s.says(0, "__complete poison retry pay", "payments")

	id := decoded[[]inspect.Message](s, "poison", "list", "--error", "order 42")[0].ID
	s.says(0, "poison show payments-poison "+id, "Handler charge", `"OrderID": "42"`)
	body, _ := s.run(0, "poison", "show", "payments", id, "--body")
	s.typing("n\n").says(1, "poison retry payments "+id+" --retention 1ms", "Retry anyway?", "nothing was retried")
	s.typing(body).says(1, "poison retry payments "+id+" --body - --retention 1ms", "nothing was retried", "--yes")
	s.typing(strings.Replace(body, "visa", "diners", 1)).says(0, "poison retry payments "+id+" --body - --retention 1ms --yes", "Retried 1 message.", "older than the retention")
	rig.Equal(s.Rig, "the charge", shop.Charges.Await(s.Rig, 2)[1], oncall.Charge{OrderID: "42", Card: "diners"})

	s.says(1, "poison delete payments --all", "Delete 1 poison message of payments for good?", "nothing was deleted")
	s.typing(" Y\r\n").says(0, "poison delete payments --all", "Deleted 1 message.")
	rig.Equal(s.Rig, "poison messages", s.Depth("payments-poison"), 0)
	s.says(0, `publish sales shipping.ShipOrdr {} -H Region=eu`, "nobody gets this")
}

func withoutHistory(s shell) {
	shop := oncall.StartWith(s.Rig)
	for key, card := range map[string]string{"1": "declined: HTTP 401", "2": "declined: HTTP 503", "3": "busy: HTTP 429", "4": "invalid gold"} {
		shop.Place(key, card)
	}
	listed(s.Rig, inspect.New(s.Storage()), inspect.Selector{}, 3)
	awaitRetrying(s.Rig, 1)
	s.says(0, "retrying", "1 payments payments.Charge", "min busy: HTTP 429")
	s.says(0, "queues payments", "1 message being retried")
	s.says(0, "sagas show 3", "attempt 2 in 5", "min payments")
	s.says(3, "sagas show 4", "orders.PlaceOrder is poisoned in orders: the card is not valid", "sagabus poison show orders checkout-4")
	s.says(0, "poison show orders checkout-4", "Saga order 4 in orders, not started")
	s.says(0, "find gold", "poisoned orders checkout-4 orders.PlaceOrder order 4")
	s.says(3, "find silver", "no saga, conversation or failure")
	s.says(0, "trace checkout-1", "orders order 1 running", "poisoned payments", "handlers.WithHistory()")
	s.says(0, "poison list --saga 2", "order 2", "HTTP 503")
	s.says(1, "poison delete payments --all", "1 × declined: HTTP 401 1 × declined: HTTP 503", "2 messages that a running saga waits for")

	s.Send(oncall.CancelOrder{OrderID: "1"}, "orders")
	s.Eventually("the abort", func() bool {
		return len(keys(s.Rig, inspect.New(s.Storage()), inspect.SagaQuery{Status: "aborted"})) == 1
	})
	s.says(1, "poison retry payments --saga 1", "Retried 0 of 1 message. Left out 1 message whose saga has ended.", "--include-ended")
	_, note := s.run(1, "poison", "retry", "payments", "--saga", "1")
	rig.Equal(s.Rig, "the note speaks of keys", strings.Contains(note, "SAGABUS_KEYS"), false)
	s.says(0, "poison retry payments --saga 1 --include-ended", "Retried 1 message.", "will undo nothing")
	s.says(0, "send paymnets a.B {}", "the queue is new")
	s.says(0, "queues", "never had a reader")
}

func savedJSON(s shell) {
	const lines = "{\"Text\":\"é\"}\n{\"Text\":\"é\"}\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(lines)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	inputs := []string{lines, string(wide), "\ufeff\r\n{\r\n  \"Text\": \"é\"\r\n}\r\n\r\n {\"Text\":\"é\"}", `[{"Text":"é"}, {"Text":"é"}]`}
	for _, input := range inputs {
		s.typing(input).says(0, "send Mail operations.note --id import --array each", "import-1 import-2")
	}
	s.typing(lines+"\n{\"Text\":\n").says(2, "send mail operations.note", "line 4")
	s.typing("{\"Text\":\"\xe9\"}").says(2, "send mail operations.note", "not UTF-8")
	s.typing("[{}]").says(2, "send mail operations.note", "--array each")
	rig.Equal(s.Rig, "messages", s.Depth("mail"), 2*len(inputs))
	for _, m := range decoded[[]struct{ Body note }](s, "peek", "mail") {
		rig.Equal(s.Rig, "the body", m.Body, note{"é"})
	}
}

func inertText(s shell) {
	const text = "a\x1b[2J\u009b\u202e\r\nb"
	shop := oncall.Start(s.Rig)
	s.Send(oncall.PlaceOrder{OrderID: "7", Card: "declined" + text}, "orders")
	s.Enqueue("idle", []byte(text))
	shop.AwaitPoison(1)
	shop.Stop()
	id := decoded[[]inspect.Message](s, "poison", "list")[0].ID
	for _, line := range []string{"peek idle", "poison list", "poison show payments " + id, "sagas show 7", "sagas show 7 --json", "trace 7 --logs"} {
		if stdout, stderr := s.run(0, strings.Fields(line)...); strings.ContainsAny(stdout+stderr, "\x1b\u009b\u202e\r") || !strings.Contains(stdout, `\u202e`) {
			s.Errorf("%s printed %q", line, stdout)
		}
	}
	rig.Equal(s.Rig, "the text in JSON", decoded[[]struct{ BodyText string }](s, "peek", "idle")[0].BodyText, text)
}

func mistakes(s shell) {
	fill(s.Rig, 1)
	s.says(2, "poison retyr", "unknown command")
	s.says(2, "poison retry mail", "say which messages")
	s.says(3, "poison retry mail m0 m9", `no poison message "m9"`)
	s.says(3, "poison list male", "there is no queue")
	s.says(2, "send mail_ a.B {}", "not a service name")
	s.says(2, "send mail a.B {} --after soon", "such as 30s")
	s.says(3, "trace 42", "handlers.WithHistory()")
	s.says(2, "dashboard --listen :0", "SAGABUS_DASHBOARD_PASSWORD")
	rig.Equal(s.Rig, "poison messages", s.Depth("mail-poison"), 1)
	closed := testserver.Addr(testserver.FreePort(s.T))
	if stdout, stderr := s.run(1, "doctor", "--url", "redis://:hunter2@"+closed); !strings.Contains(stdout, "failure") || strings.Contains(stdout+stderr, "hunter2") {
		s.Errorf("the doctor said: %s%s", stdout, stderr)
	}
}

func servesDashboard(s shell) {
	cmd := s.command("dashboard", "--listen", "0", "--read-only")
	cmd.Env = append(cmd.Env, "SAGABUS_DASHBOARD_PASSWORD=sesame")
	stdout, err := cmd.StdoutPipe()
	s.Must(cmp.Or(err, cmd.Start()))
	line, err := bufio.NewReader(stdout).ReadString('\n')
	s.Must(err)
	url := strings.TrimSpace(strings.TrimPrefix(line, "The dashboard is at "))
	s.Contains(url, "http://127.0.0.1:")
	for password, want := range map[string]int{"": http.StatusUnauthorized, "sesam": http.StatusUnauthorized, "sesame": http.StatusOK} {
		request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, url, nil)
		s.Must(err)
		request.SetBasicAuth("anyone", password)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		s.Must(err)
		page, err := io.ReadAll(response.Body)
		s.Must(cmp.Or(err, response.Body.Close()))
		rig.Equal(s.Rig, "the status for "+password, response.StatusCode, want)
		rig.Equal(s.Rig, "whether the page is shown", strings.Contains(string(page), "read-only"), want == http.StatusOK)
	}
	s.Must(cmd.Process.Signal(os.Interrupt))
	s.Must(cmd.Wait())
}
