package backend_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
)

const testSecret = "c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2U="

func TestEveryWayToOpenTakesTheKeysOfTheEnvironment(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SAGABUS_URL", "sqlite:bus.db")
	check := func(want string) func(*backend.Backend, error) {
		return func(b *backend.Backend, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			defer b.Close()
			if got := seam.Open(b).Keys.IDs(); !slices.Equal(got, []string{want}) {
				t.Errorf("the keys are %v, not %s", got, want)
			}
		}
	}
	t.Setenv("SAGABUS_KEYS", "")
	if err := os.WriteFile("local.settings.json", []byte(`{"Values":{"SAGABUS_KEYS":"file:`+testSecret+`"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	check("file")(backend.FromEnv(t.Context()))
	check("file")(backend.Open(t.Context(), "sqlite:bus.db"))
	check("file")(backend.New(memory.NewTransport(), nil, nil), nil)
	t.Setenv("SAGABUS_KEYS", "env:"+testSecret)
	check("env")(backend.FromEnv(t.Context()))
	check("env")(backend.Open(t.Context(), "sqlite:bus.db"))
	check("env")(backend.New(memory.NewTransport(), nil, nil), nil)
	check("option")(backend.FromEnv(t.Context(), backend.WithKeys(backend.Key{ID: "option", Secret: []byte(testSecret[:32])})))
}

func TestOpenMindsABrokenSettingsFileOnlyIfItNamesTheKeys(t *testing.T) {
	t.Chdir(t.TempDir())
	for content, isRefused := range map[string]bool{`{"Logging":`: false, `{"sagabus_keys":"file:` + testSecret: true} {
		if err := os.WriteFile("appsettings.json", []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		b, err := backend.Open(t.Context(), "sqlite:bus.db")
		if err == nil {
			err = b.Close()
		}
		if (err != nil) != isRefused || strings.Contains(fmt.Sprint(err), testSecret[:6]) {
			t.Errorf("with %.15s: %v", content, err)
		}
	}
}

func TestBadKeysAreAnErrorThatShowsNoSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SAGABUS_URL", "sqlite:bus.db")
	t.Setenv("SAGABUS_KEYS", testSecret)
	if _, err := backend.FromEnv(t.Context()); err == nil || !strings.Contains(err.Error(), "SAGABUS_KEYS: key 1 has no colon") || strings.Contains(err.Error(), testSecret[:6]) {
		t.Errorf("a secret with no id: %v", err)
	}
	if _, err := backend.FromEnv(t.Context(), backend.WithKeys()); err == nil || !strings.Contains(err.Error(), "backend.WithKeys: there is no key") {
		t.Errorf("no keys: %v", err)
	}
}

func TestAKeyPrintsAsItsID(t *testing.T) {
	key := backend.Key{ID: "k1", Secret: []byte("secret")}
	var log bytes.Buffer
	slog.New(slog.NewJSONHandler(&log, nil)).Info("", "key", key)
	if got := fmt.Sprintf("%v %+v %#v %s", key, &key, key, []backend.Key{key}); got != "k1 k1 k1 [k1]" || !strings.Contains(log.String(), `"key":"k1"`) {
		t.Errorf("printed as %s, and logged as %s", got, &log)
	}
}
