package azureguard

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// Quirks are the ways in which Azure may answer and Azurite never does. A new
// guard has EmptyPages and a DeleteTime of one second.
type Quirks struct {
	// EmptyPages starts every table query, queue list and blob list with an
	// empty page that has a continuation token.
	EmptyPages bool
	// PageRows, if positive, cuts the pages of table queries short.
	PageRows int
	// DeleteTime is how long creating a deleted queue, table or container is
	// answered with 409.
	DeleteTime time.Duration
}

const firstPageToken = "guard"

// A list's signature covers its marker, so Azurite must get the marker as it is.
// These sort before every queue and blob.
var firstMarkers = map[service]string{queueService: "0", blobService: " "}

// SetQuirks replaces all quirks.
func (g *Guard) SetQuirks(q Quirks) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.quirks = q
}

func (g *Guard) getsEmptyPage(r Request) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.quirks.EmptyPages && (r.Kind == TableQuery && r.query("NextPartitionKey") == "" ||
		r.Kind == List && r.service != tableService && r.query("marker") == "")
}

func writeEmptyPage(w http.ResponseWriter, r Request) {
	if r.service != tableService {
		w.Header().Set("Content-Type", "application/xml")
		fmt.Fprintf(w, "<EnumerationResults><NextMarker>%s</NextMarker></EnumerationResults>", firstMarkers[r.service])
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("x-ms-continuation-NextPartitionKey", firstPageToken)
	w.Header().Set("x-ms-continuation-NextRowKey", firstPageToken)
	fmt.Fprint(w, `{"value":[]}`)
}

// pageQuery may rewrite a table query, whose signature leaves the query out.
func (g *Guard) pageQuery(r Request) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	query := r.raw.URL.Query()
	if query.Get("NextPartitionKey") == firstPageToken {
		query.Del("NextPartitionKey")
		query.Del("NextRowKey")
	}
	if top, err := strconv.Atoi(query.Get("$top")); g.quirks.PageRows > 0 && (err != nil || top > g.quirks.PageRows) {
		query.Set("$top", strconv.Itoa(g.quirks.PageRows))
	}
	return query.Encode()
}

func (g *Guard) noteDeletion(r Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deleted[string(r.service)+r.Resource] = time.Now()
}

func (g *Guard) isBeingDeleted(r Request) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.deleted[string(r.service)+r.Resource]) < g.quirks.DeleteTime
}
