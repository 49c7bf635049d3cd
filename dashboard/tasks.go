package dashboard

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
)

// A retry or a deletion goes on when its browser leaves. While it runs, every page shows
// it to everyone. Its result is shown once, to the browser that began it.

const (
	// taskPatience is how long a request waits for its task before it shows the progress.
	taskPatience = time.Second
	// mostResults bounds those that nobody has come back for.
	mostResults = 100
	// browserCookie tells operators' browsers apart. It is the only cookie: it says whose
	// result to show, and grants nothing.
	browserCookie = "sagabus-browser"
)

// task is a retry or a deletion. The mutex of its tasks guards it, and pages get copies.
type task struct {
	ID, Doing   string
	Done, Total int
	// Result is empty while it runs.
	Result, Problem string
	// Rest leads to a retry of the messages that were left out.
	Rest string

	did, browser string
	form         url.Values
	stop         context.CancelFunc
}

func newTask(action string, form url.Values, total int) *task {
	t := &task{ID: rand.Text(), Doing: "Retrying", did: "Retried", Total: total, form: maps.Clone(form)}
	if t.form.Del("body"); action == "delete" {
		t.Doing, t.did = "Deleting", "Deleted"
	}
	return t
}

// back returns the page that the task began on.
func (t *task) back() string { return filterOf(t.form).Link("failures", "task", t.ID) }

type tasks struct {
	mu  sync.Mutex
	all []*task
	// servers has those that will stop the tasks when they shut down.
	servers map[*http.Server]bool
}

func (ts *tasks) locked(f func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	f()
}

// begin runs a task within its request, so that a server's shutdown waits for it to give
// its messages back. The answer is sent ahead if the task takes long. A shutdown stops the
// task between two messages, and logs how far it came.
func (s *site) begin(r *http.Request, t *task, run func(context.Context, inspect.Progress) (repair.Outcome, error)) page {
	ctx, stop := context.WithCancel(context.WithoutCancel(r.Context()))
	t.stop, t.browser = stop, browserOf(r)
	s.tasks.add(t, r)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer stop()
		outcome, err := run(ctx, func(_ string, done, _ int) { s.tasks.locked(func() { t.Done = done }) })
		if err != nil {
			s.inspector.Backend().Logger.Warn("an action of the dashboard did not finish", "result", outcome.Sentence(t.did), "error", err)
		}
		s.tasks.locked(func() { t.end(outcome, err) })
	}()
	select {
	case <-ended:
		return page{redirect: t.back()}
	case <-time.After(taskPatience):
		return page{redirect: filterOf(t.form).Link("task", "id", t.ID), outlastedBy: ended}
	}
}

func (t *task) end(o repair.Outcome, err error) {
	switch t.Result = o.Sentence(t.did); {
	case errors.Is(err, context.Canceled):
		t.Problem = "It was stopped, and the rest are still in the poison queue."
	case err != nil:
		t.Problem = "It could not go on: " + err.Error()
	case o.Ended > 0:
		f := t.form
		t.Rest = filterOf(f).Link("retry", "ended", "yes", "queue", f.Get("queue"), "group", f.Get("group"), "until", f.Get("until"), "id", f.Get("id"), "ref", f.Get("ref"))
	}
}

func (ts *tasks) add(t *task, r *http.Request) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if oldest := slices.IndexFunc(ts.all, func(t *task) bool { return t.Result != "" }); oldest >= 0 && len(ts.all) >= mostResults {
		ts.all = slices.Delete(ts.all, oldest, oldest+1)
	}
	ts.all = append(ts.all, t)
	if server, isKnown := r.Context().Value(http.ServerContextKey).(*http.Server); isKnown && !ts.servers[server] {
		ts.servers[server] = true
		server.RegisterOnShutdown(func() { ts.stop(func(*task) bool { return true }) })
	}
}

func (ts *tasks) stop(which func(*task) bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.all {
		if which(t) {
			t.stop()
		}
	}
}

// shown returns the running tasks, and hands over the results that are this request's.
func (ts *tasks) shown(r *http.Request) (running, ended []task) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	browser, named := browserOf(r), r.URL.Query().Get("task")
	ts.all = slices.DeleteFunc(ts.all, func(t *task) bool {
		if t.Result == "" {
			running = append(running, *t)
			return false
		}
		isOurs := r.Method != http.MethodHead && (t.ID == named || browser != "" && t.browser == browser)
		if isOurs {
			ended = append(ended, *t)
		}
		return isOurs
	})
	return running, ended
}

// task is a page that shows only the progress, and leads back when there is no more.
func (s *site) task(q url.Values) (p page) {
	id := q.Get("id")
	p.redirect = filterOf(q).Link("failures", "task", id)
	s.tasks.locked(func() {
		if i := slices.IndexFunc(s.tasks.all, func(t *task) bool { return t.ID == id && t.Result == "" }); i >= 0 {
			p = page{Template: "task", Title: s.tasks.all[i].Doing, Tab: "failures", reloads: true}
		}
	})
	return p
}

func (s *site) stopTask(form url.Values) page {
	s.tasks.stop(func(t *task) bool { return t.ID == form.Get("stop") })
	return page{redirect: filterOf(form).Link("task", "id", form.Get("stop"))}
}

func browserOf(r *http.Request) string {
	if cookie, err := r.Cookie(browserCookie); err == nil {
		return cookie.Value
	}
	return ""
}

// greet names no path, so the browser takes the page's own, whatever a proxy has cut off.
func greet(w http.ResponseWriter, r *http.Request) {
	if browserOf(r) == "" {
		http.SetCookie(w, &http.Cookie{Name: browserCookie, Value: rand.Text(), HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
}
