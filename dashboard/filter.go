package dashboard

import (
	"net/url"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// filter is what the failures page is narrowed by. Every link and form on the page carries
// it, so that no action covers more than the page shows.
type filter url.Values

// narrowings has, for each thing that can narrow the page, its label and its parameters.
var narrowings = []struct {
	label  string
	params []string
}{
	{"service", []string{"service"}},
	{"saga", []string{"key", "saga", "owner"}},
	{"conversation", []string{"conversation"}},
	{"message", []string{"message"}},
	{"error", []string{"error"}},
	{"text", []string{"text"}},
	{"cause", []string{"cause"}},
	{"", []string{"thorough"}},
}

func filterOf(q url.Values) filter {
	f := filter{}
	for _, n := range narrowings {
		for _, name := range n.params {
			value := q.Get(name)
			if name == "text" || name == "error" {
				value = strings.TrimSpace(value)
			}
			if value != "" {
				f[name] = []string{value}
			}
		}
	}
	return f
}

// Get returns a parameter.
func (f filter) Get(name string) string { return url.Values(f).Get(name) }

func (f filter) selector() inspect.Selector {
	return inspect.Selector{
		Cause: f.Get("cause"), Error: f.Get("error"), Text: f.Get("text"), CorrelationID: f.Get("conversation"),
		SagaKey: f.Get("key"), SagaName: f.Get("saga"), SagaService: f.Get("owner"),
		Services: f["service"], IDs: f["message"], ReadLimit: readLimit, IsQuick: f.Get("thorough") == "",
	}
}

// Link is [link] with the filter. Its pairs replace the filter's, and empty ones remove them.
func (f filter) Link(view string, pairs ...string) string {
	var all []string
	for _, n := range narrowings {
		for _, name := range n.params {
			if !hasName(pairs, name) {
				all = append(all, name, f.Get(name))
			}
		}
	}
	return link(view, slices.Concat(all, pairs)...)
}

func hasName(pairs []string, name string) bool {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[0] == name {
			return true
		}
	}
	return false
}

// chip shows one narrowing, and links to the page without it.
type chip struct{ Label, Value, Without string }

// Chips returns what the page is narrowed by.
func (f filter) Chips() (chips []chip) {
	for _, n := range narrowings {
		value := f.Get(n.params[0])
		if value == "" || n.label == "" {
			continue
		}
		var without []string
		for _, name := range n.params {
			without = append(without, name, "")
		}
		if value = inspect.ShortKey(value); n.label == "saga" {
			value = strings.TrimSpace(f.Get("saga") + " " + value)
		}
		chips = append(chips, chip{n.label, value, f.Link("failures", without...)})
	}
	return chips
}
