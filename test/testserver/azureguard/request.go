package azureguard

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Kind is what a request does.
type Kind string

// The kinds of request.
const (
	Send        Kind = "send"
	Receive     Kind = "receive"
	Update      Kind = "update" // a renewal or a requeue
	Delete      Kind = "delete" // of a message
	Peek        Kind = "peek"
	TableGet    Kind = "table get"
	TableQuery  Kind = "table query"
	TableWrite  Kind = "table write"
	Transaction Kind = "table transaction"
	BlobPut     Kind = "blob put" // a blob, a block or a block list
	BlobGet     Kind = "blob get"
	BlobDelete  Kind = "blob delete"
	Create      Kind = "create"  // a queue, table or container
	Destroy     Kind = "destroy" // a queue, table or container
	List        Kind = "list"    // queues, tables, containers or blobs
	Other       Kind = "other"   // properties and counts
	// EmptyPage is a query or a list that the guard answered itself. The
	// request that follows it is counted under its own kind.
	EmptyPage Kind = "empty page"
)

// Writes reports whether the kind changes something, as a Receive does too.
func (k Kind) Writes() bool {
	return slices.Contains([]Kind{Send, Receive, Update, Delete, TableWrite, Transaction, BlobPut, BlobDelete, Create, Destroy}, k)
}

// service is spelled as the start of its error codes.
type service string

const (
	queueService service = "Queue"
	tableService service = "Table"
	blobService  service = "Container"
)

// Request is what a fault's predicate sees.
type Request struct {
	Kind Kind
	// Resource is the name of the queue, table or container, if there is one.
	Resource string
	// Path is what follows the account in the URL's path, unescaped.
	Path string
	Body []byte

	service service
	raw     *http.Request
}

func classify(svc service, raw *http.Request, body []byte) Request {
	_, path, _ := strings.Cut(strings.TrimPrefix(raw.URL.Path, "/"), "/")
	r := Request{Path: path, Body: body, service: svc, raw: raw}
	var rest string
	r.Resource, rest, _ = strings.Cut(path, "/")
	switch {
	case svc == tableService:
		r.Kind, r.Resource = classifyTable(r)
	case r.query("comp") == "list":
		r.Kind = List
	case rest == "" && r.query("comp") != "":
	case rest == "":
		r.Kind = map[string]Kind{http.MethodPut: Create, http.MethodDelete: Destroy}[raw.Method]
	case svc == blobService:
		r.Kind = map[string]Kind{http.MethodPut: BlobPut, http.MethodGet: BlobGet, http.MethodDelete: BlobDelete}[raw.Method]
	case r.query("peekonly") != "":
		r.Kind = Peek
	default:
		r.Kind = map[string]Kind{http.MethodPost: Send, http.MethodGet: Receive, http.MethodPut: Update, http.MethodDelete: Delete}[raw.Method]
	}
	if r.Kind == "" {
		r.Kind = Other
	}
	return r
}

func classifyTable(r Request) (Kind, string) {
	table, keys, _ := strings.Cut(r.Path, "(")
	switch method := r.raw.Method; {
	case table == "$batch":
		if ops, _ := readTransaction(r.Body); len(ops) > 0 {
			return Transaction, ops[0].table()
		}
		return Transaction, ""
	case table == "Tables" && method == http.MethodPost:
		var created struct{ TableName string }
		_ = json.Unmarshal(r.Body, &created) // an empty name is refused later
		return Create, created.TableName
	case table == "Tables" && method == http.MethodDelete:
		return Destroy, strings.Trim(keys, "')")
	case table == "Tables":
		return List, ""
	case r.query("comp") != "":
		return Other, table
	case method != http.MethodGet:
		return TableWrite, table
	case strings.HasPrefix(keys, "PartitionKey"):
		return TableGet, table
	}
	return TableQuery, table
}

func (r Request) query(name string) string { return r.raw.URL.Query().Get(name) }
