package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// readLimit bounds what one page reads of each poison queue.
const readLimit = 10_000

// group is a cause with some of its messages, and what stands for all of them.
type group struct {
	inspect.Cause
	Rows  []inspect.Failure
	Shown string
}

func (s *site) failures(ctx context.Context, q url.Values) (page, error) {
	const mostCauses, mostEach, mostOfOne = 100, 5, 500
	var data struct {
		inspect.Listing
		Groups     []group
		CauseCount int
		Retries    []inspect.Retries
	}
	selector, shown := filterOf(q).selector(), mostEach
	if selector.Cause != "" {
		shown = mostOfOne
	}
	var err error
	if data.Listing, err = s.inspector.Poison(ctx, selector, nil); err != nil {
		return page{}, err
	}
	causes := data.Causes()
	var visible []inspect.Message
	for _, c := range causes[:min(len(causes), mostCauses)] {
		g := group{Cause: c, Shown: fingerprint(c.Messages)}
		for _, m := range c.Messages[:min(c.Count, shown)] {
			g.Rows, visible = append(g.Rows, m.AsFailure()), append(visible, m)
		}
		data.Groups = append(data.Groups, g)
	}
	data.CauseCount = len(causes)
	data.Retries, err = s.inspector.Retrying(ctx, selector, shown)
	return page{Template: "failures", Title: "Failures", Tab: "failures", Data: data}, cmp.Or(err, s.inspector.FollowSagas(ctx, visible))
}

// fingerprint stands for exactly these messages.
func fingerprint(messages []inspect.Message) string {
	refs := make([]string, len(messages))
	for i, m := range messages {
		refs[i] = m.Ref
	}
	slices.Sort(refs)
	sum := sha256.Sum256([]byte(strings.Join(refs, "")))
	return hex.EncodeToString(sum[:12])
}

// chosen returns the message with a ref, or those of a group that pass the page's filter.
// The time keeps out what has failed since the page with the button was shown.
func (s *site) chosen(ctx context.Context, form url.Values) ([]inspect.Message, error) {
	selector := filterOf(form).selector()
	selector.Cause, selector.ReadLimit = form.Get("group"), 0
	var err error
	switch ref, id := form.Get("ref"), form.Get("id"); {
	case ref != "" && id != "":
		selector = inspect.Selector{IDs: []string{id}, Ref: ref}
	case ref != "":
		selector = inspect.Selector{IDs: []string{ref}}
	default:
		if selector.Until, err = time.Parse(time.RFC3339Nano, form.Get("until")); err != nil || selector.Cause == "" {
			return nil, inspect.Invalid("the request names neither a message nor a cause with its time")
		}
	}
	selector.Queue = form.Get("queue")
	listing, err := s.inspector.Poison(ctx, selector, nil)
	if len(listing.Messages) == 0 || err != nil {
		return nil, cmp.Or(err, inspect.NotFound("that is no longer in the poison queue: someone has retried or deleted it, or is reading the queue right now"))
	}
	return listing.Messages, s.inspector.FollowSagas(ctx, listing.Messages)
}

// draft is a body that could not be sent, and why.
type draft struct{ Text, Problem string }

func (s *site) message(ctx context.Context, q url.Values) (page, error) {
	messages, err := s.chosen(ctx, q)
	if err != nil {
		return page{}, err
	}
	return s.messagePage(ctx, messages[0], nil)
}

func (s *site) messagePage(ctx context.Context, m inspect.Message, d *draft) (page, error) {
	detail, err := s.inspector.Open(ctx, m)
	return page{Template: "message", Title: inspect.Shorten(80, detail.Type), Tab: "failures", Data: struct {
		inspect.Detail
		IsEditable bool
		Draft      *draft
	}{detail, !detail.IsEncrypted && (d != nil || len(detail.Body()) <= maxShown), d}}, err
}

// shortID returns an id that fits into a link, or "". The ref then finds the message alone.
func shortID(id string) string {
	if len(id) > 256 {
		return ""
	}
	return id
}
