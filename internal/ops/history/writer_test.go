package history

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/store/storage"
)

func TestRecordsThatComeFasterThanTheyAreWrittenAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		b := storage.New()
		b.Store, b.Logger = memory.NewStore(), slog.New(slog.NewTextHandler(&log, nil))
		w := newWriter(b, Defaults())
		add := func(id string) { w.add(Record{ID: id, Service: "notes", Message: Message{CorrelationID: "one"}}) }
		add("kept")
		w.mu.Lock()
		w.pending.size = maxPending
		w.mu.Unlock()
		add("dropped")
		w.Close(t.Context())

		runs, err := Conversation(t.Context(), b, "one", 0)
		if err != nil || len(runs) != 1 || runs[0].ID != "kept" || !strings.Contains(log.String(), "records=1") {
			t.Errorf("got %+v and %v, with the log %q", runs, err, &log)
		}
	})
}

func TestContentIsKeptWholeOrAsTextOrNotAtAll(t *testing.T) {
	deep := strings.Repeat("[", maxNesting) + strings.Repeat("]", maxNesting)
	for _, c := range []struct {
		body       string
		limit      int
		json, text string
	}{
		{`{"a":1}`, 7, `{"a":1}`, ""},
		{`{"a":12}`, 7, "", `{"a"…`},
		{"plain", 7, "", "plain"},
		{"ééééé", 8, "", "éé…"},
		{"ééééé", 7, "", "éé…"},
		{"\xff\xfe\x00binary", 7, "", ""},
		{`{"a":1}`, 0, "", ""},
		{deep, len(deep), "", deep},
	} {
		if got := content([]byte(c.body), c.limit); string(got.JSON) != c.json || got.Text != c.text || got.Size != len(c.body) {
			t.Errorf("%.20q within %d bytes became %.20q or %.20q", c.body, c.limit, got.JSON, got.Text)
		}
	}
}
