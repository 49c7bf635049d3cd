package operations

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// operator uses a dashboard of their own through its links and forms, with no script.
type operator struct {
	*rig.Rig
	site http.Handler
	page string
}

func newOperator(r *rig.Rig, services ...string) *operator {
	return &operator{Rig: r, site: dashboard.New(r.Open(), dashboard.WithServices(services...))}
}

var (
	tags    = regexp.MustCompile(`<[^>]*>`)
	anchors = regexp.MustCompile(`(?s)<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>`)
	forms   = regexp.MustCompile(`(?s)<form [^>]*method="post".*?</form>`)
	buttons = regexp.MustCompile(`(?s)<button[^>]*?(?: name="(\w+)" value="([^"]*)")?>(.*?)</button>`)
)

func textOf(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
}

func (o *operator) text() string { return textOf(o.page) }

func (o *operator) do(request *http.Request) {
	response := httptest.NewRecorder()
	o.site.ServeHTTP(response, request)
	if o.page = response.Body.String(); response.Code == http.StatusSeeOther {
		o.visit(response.Header().Get("Location"))
	}
}

func (o *operator) visit(query string) {
	o.do(httptest.NewRequest(http.MethodGet, "http://localhost/"+query, nil))
}

// await opens a page until it shows the texts.
func (o *operator) await(query string, texts ...string) {
	o.Helper()
	defer func() { o.sees(texts...) }()
	o.Eventually(query, func() bool {
		o.visit(query)
		for _, text := range texts {
			if !strings.Contains(o.text(), text) {
				time.Sleep(50 * time.Millisecond)
				return false
			}
		}
		return true
	})
}

func (o *operator) sees(texts ...string) {
	o.Helper()
	for _, text := range texts {
		if !strings.Contains(o.text(), text) {
			o.Fatalf("%q is missing from: %s", text, o.text())
		}
	}
}

func (o *operator) misses(text string) {
	o.Helper()
	if strings.Contains(o.text(), text) {
		o.Fatalf("%q is in: %s", text, o.text())
	}
}

// follow opens the first link of the content whose text starts so.
func (o *operator) follow(text string) {
	o.Helper()
	_, content, _ := strings.Cut(o.page, `id="results"`)
	for _, a := range anchors.FindAllStringSubmatch(content, -1) {
		if strings.HasPrefix(textOf(a[2]), text) {
			address, _, _ := strings.Cut(html.UnescapeString(a[1]), "#")
			o.visit(address)
			return
		}
	}
	o.Fatalf("there is no link %q in: %s", text, o.text())
}

// form returns what pressing the first button whose text starts so would send.
func (o *operator) form(button string) url.Values {
	o.Helper()
	for _, form := range forms.FindAllString(o.page, -1) {
		for _, b := range buttons.FindAllStringSubmatch(form, -1) {
			if !strings.HasPrefix(textOf(b[3]), button) {
				continue
			}
			values := url.Values{b[1]: {b[2]}}
			for _, field := range hiddenField.FindAllStringSubmatch(form, -1) {
				values.Set(field[1], html.UnescapeString(field[2]))
			}
			return values
		}
	}
	o.Fatalf("there is no button %q in: %s", button, o.text())
	return nil
}

func (o *operator) submit(form url.Values) {
	request := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	o.do(request)
}

func (o *operator) press(button string) { o.Helper(); o.submit(o.form(button)) }
