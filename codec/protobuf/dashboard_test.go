package protobuf_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/test/contracts"
)

func TestTheDashboardEditsCanonicalAndBinaryBodies(t *testing.T) {
	binary := fmt.Sprintf(`"datacontenttype":"application/protobuf","data_base64":%q`, base64.StdEncoding.EncodeToString(demo.Must(proto.Marshal(charge()))))
	for _, data := range []string{`"data":` + chargeJSON, binary} {
		queues := memory.NewTransport()
		b := backend.New(queues, nil, nil)
		var got *contracts.Charge
		c := handlers.NewContainer("payments", handlers.WithBackend(b))
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m *contracts.Charge) error {
			if got = m; m.GetTransfer().GetIban() == "DE02" {
				return bus.Permanent(fmt.Errorf("no account %s", m.GetTransfer().GetIban()))
			}
			return nil
		})
		demo.Check(c.Handle(t.Context(), []byte(`{"specversion":"1.0","id":"m1","source":"python","type":"shop.v1.Charge",`+data+`}`)))

		site, page := dashboard.New(b), httptest.NewRecorder()
		site.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://localhost/?view=message&queue=payments-poison&ref=m1", nil))
		editor := regexp.MustCompile(`(?s)<textarea[^>]*>(.*?)</textarea>`).FindStringSubmatch(page.Body.String())
		if editor == nil {
			t.Fatalf("no editor in:\n%s", page.Body)
		}
		form := url.Values{"do": {"edit"}, "ref": {"m1"}, "body": {strings.Replace(html.UnescapeString(editor[1]), "DE02", "DE03", 1)}}
		post := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(form.Encode()))
		post.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		site.ServeHTTP(httptest.NewRecorder(), post)

		demo.Check(c.Handle(t.Context(), demo.Must(queues.Peek(t.Context(), "payments", 1))[0].Body))
		demo.Check(c.Stop(t.Context()))
		want := charge()
		if want.GetTransfer().Iban = "DE03"; !proto.Equal(got, want) {
			t.Errorf("after the edit of %.30s, the handler got %v", data, got)
		}
	}
}
