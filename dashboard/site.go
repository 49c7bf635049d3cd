package dashboard

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

//go:embed assets templates
var files embed.FS

var assetTypes = map[string]string{"app.css": "text/css; charset=utf-8", "app.js": "text/javascript; charset=utf-8", "icon.svg": "image/svg+xml"}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(templateFuncs).ParseFS(files, "templates/*.html"))
})

// site routes by the query alone. Every link is then relative to the page's own
// path, which makes it right under any prefix and behind any proxy.
type site struct {
	inspector  *inspect.Inspector
	prefix     string
	isReadOnly bool
	tasks      tasks
}

func newSite(b *backend.Backend, c config) http.Handler {
	return &site{
		inspector: inspect.New(seam.Open(b), c.services...), prefix: seam.Open(b).Prefix, isReadOnly: c.isReadOnly,
		tasks: tasks{servers: map[*http.Server]bool{}},
	}
}

// page is what a view returns: a template with its data, or else a redirect.
type page struct {
	Template, Title, Tab string
	Data                 any
	// IsLive has the browser fetch the page again every few seconds.
	IsLive   bool
	redirect string
	// status is 200 by default. reloads has the browser load the page anew each second.
	status  int
	reloads bool
	// outlastedBy, if set, is closed when the work that the request began has ended.
	outlastedBy <-chan struct{}
}

// request is what templates see of the site, the request and the page.
type request struct {
	page
	Prefix  string
	CanAct  bool
	Query   url.Values
	Filter  filter
	Content template.HTML
	// Running and Ended are tasks.
	Running, Ended []task
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var p page
	var err error
	switch asset := r.URL.Query().Get("asset"); {
	case r.Method == http.MethodPost:
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		p, err = s.act(r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD, POST")
		http.Error(w, "The dashboard takes GET and POST.", http.StatusMethodNotAllowed)
		return
	case assetTypes[asset] != "":
		content, _ := files.ReadFile("assets/" + asset) // each of assetTypes is embedded
		w.Header().Set("Content-Type", assetTypes[asset])
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
		return
	default:
		p, err = s.view(r)
	}
	status := cmp.Or(p.status, http.StatusOK)
	switch {
	case err != nil:
		status, p = problem(err)
	case p.redirect != "":
		redirect(w, p)
		return
	case p.reloads:
		w.Header().Set("Refresh", "1")
	}
	greet(w, r)
	shown := request{page: p, Prefix: s.prefix, CanAct: !s.isReadOnly, Query: r.URL.Query(), Filter: filterOf(r.URL.Query())}
	if r.Method == http.MethodPost {
		shown.Filter = filterOf(r.PostForm)
	}
	shown.Running, shown.Ended = s.tasks.shown(r)
	render(w, status, shown)
}

// redirect is not http.Redirect, which would resolve the address against a stripped path.
func redirect(w http.ResponseWriter, p page) {
	w.Header().Set("Location", p.redirect)
	if p.outlastedBy == nil {
		w.WriteHeader(http.StatusSeeOther)
		return
	}
	// The browser must know that the answer is whole, and not wait on this connection.
	w.Header().Set("Content-Length", "0")
	w.Header().Set("Connection", "close")
	w.WriteHeader(http.StatusSeeOther)
	_ = http.NewResponseController(w).Flush() // without that, the browser waits for the end
	<-p.outlastedBy
}

func (s *site) view(r *http.Request) (page, error) {
	ctx, q := r.Context(), r.URL.Query()
	switch cmp.Or(q.Get("view"), "services") {
	case "services":
		return s.services(ctx)
	case "service":
		return s.service(ctx, q)
	case "failures":
		return s.failures(ctx, q)
	case "message":
		return s.message(ctx, q)
	case "delete", "retry":
		return s.ask(ctx, q.Get("view"), q)
	case "task":
		return s.task(q), nil
	case "confirm":
		return s.confirm(ctx, q)
	case "sagas":
		return s.sagas(ctx, q)
	case "saga":
		return s.saga(ctx, q)
	case "parts":
		return s.parts(ctx, q)
	case "trace":
		return s.trace(ctx, q)
	case "topics":
		subscriptions, err := s.inspector.Subscriptions(ctx, "")
		return page{Template: "topics", Title: "Topics", Tab: "topics", Data: subscriptions}, err
	case "find":
		return s.find(ctx, q.Get("q"))
	}
	return page{}, inspect.NotFound("there is no such page")
}

func problem(err error) (int, page) {
	status, title := http.StatusServiceUnavailable, "The back end could not do that"
	switch {
	case errors.Is(err, inspect.ErrNotFound):
		status, title = http.StatusNotFound, "Not found"
	case errors.Is(err, inspect.ErrInvalid):
		status, title = http.StatusBadRequest, "That cannot be done"
	}
	return status, page{Template: "problem", Title: title, Data: err.Error()}
}

func render(w http.ResponseWriter, status int, r request) {
	var content, whole bytes.Buffer
	err := templates().ExecuteTemplate(&content, r.Template, r)
	r.Content = template.HTML(content.String()) // escaped just now
	if err = errors.Join(err, templates().ExecuteTemplate(&whole, "layout", r)); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = whole.WriteTo(w) // the browser has left
}
