package acceptance

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type posted struct{ Text string }

func postedEvent(id, text, members string) string {
	return fmt.Sprintf(`{"specversion":"1.0","id":%q,"source":"node","type":"acceptance.posted","data":{"Text":%q}%s}`, id, text, members)
}

func postBatch(b *backend.Backend, path string, events ...string) int {
	r, w := httptest.NewRequest(http.MethodPost, path, strings.NewReader("["+strings.Join(events, ",")+"]")), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/cloudevents-batch+json")
	sendonly.Handler(sendonly.New(b), sendonly.WithServices("inbox"), sendonly.WithTopics("news")).ServeHTTP(w, r)
	return w.Code
}

var _ = scenarios(
	rig.Scenario{Name: "gateway: a batch keeps its session's order, its extensions and a large body", Run: func(r *rig.Rig) {
		const ordered = `,"partitionkey":"k","shelf":7`
		large := strings.Repeat("x", 300_000)
		status := postBatch(r.Backend(), "/services/inbox", postedEvent("1", "a", ordered), postedEvent("2", large, ordered), postedEvent("3", "c", ordered))
		rig.Equal(r, "the status", status, http.StatusAccepted)
		c := r.Container("inbox")
		got := rig.Collect[posted](c)
		r.Start(c)
		for i, m := range got.Await(r, 3) {
			rig.Equal(r, "the message", []string{m.ID, m.Source, m.Session, m.Extensions["shelf"], m.Msg.Text},
				[]string{fmt.Sprint(i + 1), "node", "k", "7", []string{"a", large, "c"}[i]})
		}
	}},

	rig.Scenario{Name: "gateway: filters read a published event's headers", Run: func(r *rig.Rig) {
		c := r.Container("inbox")
		c.Subscribe("news", handlers.Where("region = 'eu'"))
		got := rig.Collect[posted](c)
		r.Start(c)
		status := postBatch(r.Backend(), "/topics/news", postedEvent("1", "far", `,"headers":{"region":"us"}`), postedEvent("2", "near", `,"headers":{"region":"eu"}`))
		first := got.Await(r, 1)[0]
		r.Drain("inbox", c)
		rig.Equal(r, "status, count and event", []any{status, len(got.All()), first.Topic, first.Msg.Text}, []any{http.StatusAccepted, 1, "news", "near"})
	}},

	rig.Scenario{Name: "gateway: a send that is not confirmed gets no 202", Run: func(r *rig.Rig) {
		unsure := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name != "send" {
				return do()
			}
			r.Must(do())
			return rig.ErrInjected
		})
		rig.Equal(r, "the status", postBatch(unsure, "/services/inbox", postedEvent("1", "a", "")), http.StatusServiceUnavailable)
	}},

	rig.Scenario{Name: "gateway: with keys no body is stored in the clear", Run: func(r *rig.Rig) {
		const marker = "4111-1111-1111-1111"
		r.Options = append(r.Options, backend.WithKeys(backend.Key{ID: "k", Secret: bytes.Repeat([]byte{7}, 32)}))
		large := strings.Repeat(marker, 5000)
		rig.Equal(r, "the status", postBatch(r.Backend(), "/services/inbox", postedEvent("1", marker, ""), postedEvent("2", large, "")), http.StatusAccepted)
		queued := r.Take("inbox", 2)
		stored := bytes.Join(queued, nil)
		blobs, _ := r.Blobs()
		rig.Equal(r, "blobs", len(blobs), 1)
		blob, err := r.Storage().Blobs.Open(r.Context(), r.Storage().Blob(blobs[0]))
		r.Must(err)
		defer blob.Close()
		all := bytes.NewBuffer(stored)
		_, err = all.ReadFrom(blob)
		r.Must(err)
		rig.Equal(r, "a readable body", strings.Contains(all.String(), marker) || strings.Contains(all.String(), "data_base64"), false)

		c := r.Container("inbox")
		got := rig.Collect[posted](c)
		r.Start(c)
		for _, wire := range queued {
			r.Enqueue("inbox", wire)
		}
		for _, m := range got.Await(r, 2) {
			rig.Equal(r, "the body", m.Msg.Text, map[string]string{"1": marker, "2": large}[m.ID])
		}
	}},
)
