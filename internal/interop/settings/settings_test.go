package settings

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func load(t *testing.T, file, content string) (*Settings, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(dir)
}

func TestFilesAsVisualStudioSavesThem(t *testing.T) {
	t.Chdir("testdata")
	t.Setenv("CONTAINERS__PHOTOS", "pictures")
	expand := Expander(func(name string) (string, bool) { return "mine", name == "Own" })
	got, err := expand("%ordersqueue% %Queues:Refunds% %Containers:Photos% x%Containers:Sizes:1%-%Own%")
	if want := "orders-local refunds pictures x128-mine"; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	for text, want := range map[string]string{"%Unset%": "needs the setting", "50%": "partner", "%AzureWebJobsStorage%": "holds no queue"} {
		if _, err := expand(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	s, _ := Load(".")
	if c, _ := s.Connection("Archive"); c.Value != "sqlite:archive//bus.db" {
		t.Errorf("got %+v", c)
	}
	t.Setenv("AzureFunctionsJobHost__extensions__queues__maxDequeueCount", "9")
	s, _ = Load(".")
	if q, err := s.Queues(); err != nil || q != (Queues{Concurrency: 12, MaxDequeueCount: 9, MaxPoll: 1500 * time.Millisecond, SkipLocks: true}) {
		t.Errorf("got %+v, %v", q, err)
	}
}

func TestQueueSettings(t *testing.T) {
	for content, want := range map[string]Queues{
		"":                     {},
		"\xff\xfe{\x00}\x00":   {},
		"{} // nothing so far": {},
		`{"queues": {"batchSize": "1", "maxPollingInterval": 2000}}`:                                      {Concurrency: 1, MaxPoll: 2 * time.Second},
		`{"Extensions": {"Queues": {"BatchSize": 4, "newBatchThreshold": 0, "messageEncoding": "None"}}}`: {Concurrency: 4, IsVerbatim: true},
	} {
		s, err := load(t, hostFile, content)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := s.Queues(); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", content, got, err)
		}
	}
}

func TestMistakesNameTheirPlaceAndNoSecret(t *testing.T) {
	for _, c := range [][3]string{
		{localFile, "{\n\"a\": \"AccountKey=hush\\q\"}", "line 2"},
		{localFile, `{"IsEncrypted": true}`, "decrypt"},
		{localFile, `["hush"]`, "no JSON object"},
		{localFile, `{"Values": {"a": "hush", "A": "b"}}`, "Values:A in local.settings.json is given twice"},
		{hostFile, `{"queues": {"batchSize": 0}}`, "queues:batchSize in host.json"},
		{hostFile, `{"queues": {"maxPollingInterval": "2"}}`, "00:00:02"},
		{hostFile, `{"LockSagas": "no"}`, "true or false"},
	} {
		s, err := load(t, c[0], c[1])
		if err == nil {
			_, err = s.Queues()
		}
		if text := fmt.Sprint(err); !strings.Contains(text, c[2]) || strings.Contains(text, "hush") {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestTheEnvironmentWinsWhateverItsKey(t *testing.T) {
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "theirs")
	s, _ := load(t, localFile, `{"Values": {"SAGABUS_URL": "sqlite:ours"}}`)
	if c, err := s.Backend(); c.Value != "theirs" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestIdentitySettings(t *testing.T) {
	for group, want := range map[string]string{
		`"accountName": "shop"`: "azure://shop? <nil>",
		`"accountName": "shop", "credential": "ManagedIdentity", "clientId": "1"`:      "azure://shop? *azidentity.ManagedIdentityCredential",
		`"accountName": "shop", "tenantId": "1", "clientId": "2", "clientSecret": "3"`: "azure://shop? *azidentity.ClientSecretCredential",
		`"blobServiceUri": "https://shop.blob.example/"`:                               "azure://shop?QueueEndpoint=https://shop.queue.example&TableEndpoint=https://shop.table.example&BlobEndpoint=https://shop.blob.example/",
		`"credential": "managedidentity"`:                                              "add AzureWebJobsStorage__accountName",
		`"accountName": "shop", "credential": "magic"`:                                 "unknown",
	} {
		s, _ := load(t, "appsettings.json", `{"AzureWebJobsStorage": {`+group+`}}`)
		c, err := s.Backend()
		address, _ := url.PathUnescape(c.Value)
		if got := fmt.Sprintf("%s %T %v", address, c.Credential, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", group, got, want)
		}
	}
}
