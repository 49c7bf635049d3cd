package backend_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
)

const secretKey = "c2VjcmV0LWtleQ=="

// loopbackAccount is never dialled: opening Azure Storage makes no request.
const loopbackAccount = "AccountName=acct;AccountKey=" + secretKey +
	";QueueEndpoint=http://127.0.0.1:1/acct;TableEndpoint=http://127.0.0.1:1/acct;BlobEndpoint=http://127.0.0.1:1/acct"

// openFrom opens a back end in an empty folder with only these variables set.
func openFrom(t *testing.T, variables map[string]string) (log string, err error) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"SAGABUS_URL", "AzureWebJobsStorage", "AZURE_STORAGE_CONNECTION_STRING", "SAGABUS_STORE_URL", "SAGABUS_BLOB_URL", "SAGABUS_PREFIX"} {
		t.Setenv(name, variables[name])
	}
	var text strings.Builder
	b, err := backend.FromEnv(t.Context(), backend.WithLogger(slog.New(slog.NewTextHandler(&text, nil))))
	if err == nil {
		err = b.Close()
	}
	if all := text.String() + fmt.Sprint(err); strings.Contains(all, secretKey) || strings.Contains(all, "hunter") {
		t.Errorf("a secret shows in: %s", all)
	}
	return text.String(), err
}

func TestOneLogLineSaysWhatWasChosen(t *testing.T) {
	for name, c := range map[string]struct {
		variables map[string]string
		want      []string
	}{
		"nothing":   {nil, []string{"level=WARN", filepath.Join("$PWD", ".sagabus", "bus.db")}},
		"first":     {map[string]string{"SAGABUS_URL": " \"SQLite:a.db\"\r\n", "AzureWebJobsStorage": loopbackAccount}, []string{"level=INFO", filepath.Join("$PWD", "a.db")}},
		"functions": {map[string]string{"AzureWebJobsStorage": loopbackAccount, "AZURE_STORAGE_CONNECTION_STRING": "wrong"}, []string{"from=AzureWebJobsStorage", "acct"}},
		"roles": {
			map[string]string{"AZURE_STORAGE_CONNECTION_STRING": loopbackAccount, "SAGABUS_STORE_URL": "sqlite:s.db", "SAGABUS_BLOB_URL": "sqlite:b.db"},
			[]string{"acct", "s.db", "b.db"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			log, err := openFrom(t, c.variables)
			if err != nil || strings.Count(log, "\n") != 1 {
				t.Fatalf("got %v and the log %q", err, log)
			}
			for _, part := range c.want {
				if !strings.Contains(log, os.ExpandEnv(part)) {
					t.Errorf("%s is missing from %s", part, log)
				}
			}
		})
	}
}

func TestAWrongSettingIsAnErrorWithItsCureAndNoSecret(t *testing.T) {
	for i, c := range []struct{ variable, value, want string }{
		{"SAGABUS_URL", "hunter2", "neither a URL nor a connection string"},
		{"SAGABUS_URL", "  ", "neither a URL nor a connection string"},
		{"SAGABUS_URL", "kafka://u:hunter2@127.0.0.1:1", `no driver knows the scheme "kafka"`},
		{"SAGABUS_URL", "amqp://u:hunter2@127.0.0.1:1/", `import _ "github.com/sagabus/sagabus/transport/rabbitmq"`},
		{"SAGABUS_URL", "postgresql://u:hunter2@127.0.0.1:1/shop", "backend/postgres"},
		{"SAGABUS_URL", "amqp://hunter:2/x@127.0.0.1:1/", "transport/rabbitmq"},
		{"SAGABUS_URL", "amqp://u:a@hunter/x@127.0.0.1:1/", "transport/rabbitmq"},
		{"SAGABUS_URL", "Endpoint=sb://127.0.0.1:1/;SharedAccessKey=hunter2", "transport/servicebus"},
		{"SAGABUS_URL", "REDIS://127.0.0.1:1?password=hunter2", "backend/redis"},
		{"SAGABUS_STORE_URL", "rediss://:hunter2@127.0.0.1:1", "backend/redis"},
		{"SAGABUS_STORE_URL", "amqp://127.0.0.1:1", "cannot serve as a store"},
		{"SAGABUS_BLOB_URL", "redis://127.0.0.1:1", "backend/redis"},
		{"AzureWebJobsStorage", "AccountKey=" + secretKey, "AzureWebJobsStorage"},
		{"SAGABUS_PREFIX", "my env", "not a name prefix"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			if _, err := openFrom(t, map[string]string{c.variable: c.value}); !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s=%s: got %v, want an error with %s", c.variable, c.value, err, c.want)
			}
		})
	}
}
