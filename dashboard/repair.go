package dashboard

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
)

// maxForm allows for an edited body that is indented and percent-encoded.
const maxForm = 8 << 20

// question is a form that repeats a request with the answer added.
type question struct {
	Verb     string
	Form     url.Values
	Messages []inspect.Message
	Errors   inspect.Errors
	Warnings []string
}

func (s *site) ask(ctx context.Context, action string, q url.Values) (page, error) {
	messages, err := s.chosen(ctx, q)
	if err != nil {
		return page{}, err
	}
	return questionFor(action, q, messages), nil
}

func questionFor(action string, request url.Values, messages []inspect.Message, warnings ...string) page {
	form, risks := maps.Clone(request), repair.RisksOf(messages)
	form.Del("view")
	form.Set("do", action)
	form.Set("confirmed", "yes")
	form.Set("shown", fingerprint(messages))
	verb, more := "Delete", risks.OfDeleting()
	if action != "delete" {
		if risks.Ended == len(messages) {
			form.Set("ended", "yes") // there is nothing else to retry
		}
		verb, more = "Retry", risks.OfRetrying(form.Get("ended") == "yes")
	}
	return page{Template: "question", Title: verb, Tab: "failures", Data: question{verb, form, messages, inspect.ErrorsOf(messages), append(warnings, more...)}}
}

// act begins a retry, an edit or a deletion. Nothing that it does ends when the browser leaves.
func (s *site) act(r *http.Request) (page, error) {
	if err := r.ParseForm(); err != nil {
		return page{}, inspect.Invalid("the form cannot be read, or is over %d MiB: %w", maxForm>>20, err)
	}
	ctx, form := context.WithoutCancel(r.Context()), r.PostForm
	if form.Has("stop") {
		return s.stopTask(form), nil
	}
	if form.Has("control") {
		return s.control(ctx, form)
	}
	action, isOne := form.Get("do"), form.Get("ref") != ""
	if action != "retry" && action != "delete" && (action != "edit" || !isOne) {
		return page{}, inspect.Invalid("%.40q is not something that the dashboard does", action)
	}
	messages, err := s.chosen(ctx, form)
	if err != nil {
		return page{}, err
	}
	body := compact(form.Get("body"))
	if action == "edit" {
		messages = messages[:1]
		if problem := repair.CheckBody(s.inspector, messages[0], body); problem != nil {
			p, err := s.messagePage(ctx, messages[0], &draft{Text: form.Get("body"), Problem: problem.Error()})
			p.status = http.StatusBadRequest
			return p, err
		}
	}
	risks := repair.RisksOf(messages)
	switch {
	case !isOne && form.Get("shown") != fingerprint(messages):
		return questionFor(action, form, messages, "These are not the messages that the page showed: someone else has been at the queue, or it is longer than a page reads."), nil
	case action != "delete" && form.Get("confirmed") != "yes" && (risks.Stale > 0 || risks.Ended == len(messages)):
		return questionFor(action, form, messages), nil
	}
	return s.begin(r, newTask(action, form, len(messages)), func(ctx context.Context, progress inspect.Progress) (repair.Outcome, error) {
		o := repair.Options{Progress: progress, IncludeEnded: form.Get("ended") == "yes"}
		switch action {
		case "edit":
			return repair.Edit(ctx, s.inspector, messages[0], body, o)
		case "delete":
			return repair.Delete(ctx, s.inspector, messages, o)
		}
		return repair.Retry(ctx, s.inspector, messages, o)
	}), nil
}

// compact takes out the page's indentation, and leaves what is not JSON as it is.
func compact(text string) []byte {
	var out bytes.Buffer
	if json.Compact(&out, []byte(text)) != nil {
		return []byte(text)
	}
	return out.Bytes()
}
