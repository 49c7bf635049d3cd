package operations

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func (s shell) withKeys(list string) shell { s.keys = list; return s }

func (s shell) newKey(args ...string) string {
	key, _ := s.run(0, append([]string{"keys", "new"}, args...)...)
	return strings.TrimSpace(key)
}

func managesKeys(s shell) {
	old, next := s.newKey("old"), s.newKey()
	keyed := s.With(s.Open(backend.WithKeyList(old)))
	shop := oncall.Start(keyed)
	shop.Incident()
	shop.Stop()
	with := s.withKeys(old)
	messages := decoded[[]inspect.Message](with, "poison", "list", "--error", "order 42")
	id := messages[0].ID
	message := "view=message&queue=payments-poison&id=" + id + "&ref=" + messages[0].Ref

	with.says(0, "poison show payments "+id, "the gateway timed out", `"Card": "visa"`)
	with.says(0, "sagas show 42", "Status running", `Stage="paying"`)
	for _, line := range []string{"poison list", "poison show payments " + id, "peek payments-poison", "sagas list", "sagas show 42", "trace 42", "trace checkout-42"} {
		stdout, _ := s.run(0, strings.Fields(line)...)
		showsOnlyEncrypted(s.Rig, line, stdout)
	}
	s.says(0, "sagas list --status running", "orders order 42 running")
	for _, query := range []string{"view=failures", message, "view=sagas", "view=saga&service=orders&saga=order&key=42", "view=trace&id=checkout-42", "view=service&service=payments"} {
		showsOnlyEncrypted(s.Rig, query, dashboardPage(s.Rig, query))
	}
	dashboardPage(s.Rig, "")
	s.Contains(dashboardPage(keyed, message), "visa", "Edit and retry")

	edited := `{"OrderID":"42","Card":"edited"}`
	s.typing(edited).says(1, "poison retry payments "+id+" --body -", `encrypted with the key "old"`)
	s.says(2, "keys reseal", "set SAGABUS_KEYS")
	s.withKeys(next).says(1, "keys reseal", `encrypted with the key "old"`, "could not be resealed")
	rotated := s.withKeys(next + "," + old)
	rotated.says(1, "keys status old", "keep the key old")
	rotated.says(3, "keys status typo", "no key has that id")
	rotated.says(0, "keys reseal", "2 messages", "old 0 0 0", "(clear) 0 0 0")

	// The new key alone reads and repairs all, and the failure's record still names its message.
	with, keyed = s.withKeys(next), s.With(s.Open(backend.WithKeyList(next)))
	records, err := failures.OfMessage(s.Context(), keyed.Storage(), id, 1)
	s.Must(err)
	rig.Equal(s.Rig, "the record's ref", records[0].Ref, decoded[[]inspect.Message](with, "poison", "list", "--error", "order 42")[0].Ref)
	with.typing(edited).says(0, "poison retry payments "+id+" --body -", "Retried 1")
	s.says(1, "poison retry payments --all", "SAGABUS_KEYS")
	s.says(0, "poison retry payments --all --include-ended", "Retried 1") // which needs no key
	shop = oncall.Start(keyed)
	s.Contains(fmt.Sprint(shop.Charges.Await(s.Rig, 2)), "{42 edited}", "{43 amex}")

	_, secret, _ := strings.Cut(old, ":")
	_, stderr := s.withKeys(secret).run(1, "queues")
	if s.Contains(stderr, "SAGABUS_KEYS", "key 1 has no colon"); strings.Contains(stderr, secret[:8]) {
		s.Errorf("the error shows the secret: %s", stderr)
	}
}

func showsOnlyEncrypted(r *rig.Rig, what, text string) {
	r.Helper()
	if !strings.Contains(text, "encrypted") || strings.Contains(text, "visa") || strings.Contains(text, "timed out") || strings.Contains(text, "Edit and retry") {
		r.Errorf("with no key, %s shows:\n%s", what, text)
	}
}

func dashboardPage(r *rig.Rig, query string) string {
	r.Helper()
	answer := httptest.NewRecorder()
	dashboard.New(r.Backend()).ServeHTTP(answer, httptest.NewRequestWithContext(r.Context(), http.MethodGet, "http://localhost/?"+query, nil))
	if answer.Code != http.StatusOK {
		r.Errorf("?%s gave %d: %s", query, answer.Code, answer.Body)
	}
	return answer.Body.String()
}
