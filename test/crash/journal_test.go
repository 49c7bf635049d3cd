//go:build linux

package crash

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// kind is a thing that happens, named as the report counts it.
type kind string

// What a process reports.
const (
	started         kind = "worker starts"
	stepRan         kind = "step runs"
	committed       kind = "marks committed"
	markFound       kind = "marks found by a repeat"
	sent            kind = "send calls"
	sentJointly     kind = "commits that carried their sends"
	noticed         kind = "notices handled"
	uploading       kind = "uploads"
	uploadNoted     kind = "upload notes written or removed"
	callFailed      kind = "driver calls failed"
	diskRefused     kind = "writes refused by the full disk"
	paused          kind = "pauses"
	resumed         kind = "pauses ended"
	killed          kind = "random kills"
	killerStruck    kind = "deaths by the killer message"
	diedAfterCommit kind = "deaths between commit and send"
	diedInPurge     kind = "deaths in a purge"
	noteFailed      kind = "upload notes that failed"
	expired         kind = "expiries carried out by workers"
	markPurged      kind = "marks purged by workers"
	storedClear     kind = "secrets stored in the clear"
	lineArrived     kind = "lines that reached the books"
	jobRan          kind = "job runs"
	heldCap         kind = "runs under the cap"
	ticked          kind = "ticks handled"
)

// What the campaign does and finds.
const (
	overtaken      kind = "pauses overtaken"
	frozen         kind = "random freezes"
	upgraded       kind = "workers upgraded"
	resealed       kind = "reseals"
	retriedByHand  kind = "retries by an operator"
	abortedByHand  kind = "aborts by an operator"
	leftByRelease  kind = "uploads left over by the last release"
	outage         kind = "server outages"
	diskFull       kind = "full disks"
	accepted       kind = "transfers accepted"
	resent         kind = "transfers sent twice"
	killerPoisoned kind = "copies of the killer in the poison queue"
	unnoted        kind = "uploads left over because their note could not be written"
)

type event struct {
	Kind    kind
	Subject string
	At      time.Time
	// Since is set for what lasted a while.
	Since time.Time `json:",omitzero"`
}

// journal collects the events of all processes.
type journal struct {
	mu     sync.Mutex
	counts map[kind]int
	// latest is the time of the latest event of each kind and subject.
	latest map[kind]map[string]time.Time
	spans  map[kind][]event
}

func newJournal() *journal {
	return &journal{counts: map[kind]int{}, latest: map[kind]map[string]time.Time{}, spans: map[kind][]event{}}
}

func (j *journal) record(e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.counts[e.Kind]++; !e.Since.IsZero() {
		j.spans[e.Kind] = append(j.spans[e.Kind], e)
	}
	if j.latest[e.Kind] == nil {
		j.latest[e.Kind] = map[string]time.Time{}
	}
	if e.At.After(j.latest[e.Kind][e.Subject]) {
		j.latest[e.Kind][e.Subject] = e.At
	}
}

func (j *journal) add(k kind) { j.record(event{Kind: k, At: time.Now()}) }

func (j *journal) count(k kind) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts[k]
}

func (j *journal) subjects(k kind) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.latest[k])
}

func (j *journal) subjectsOf(k kind) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Sorted(maps.Keys(j.latest[k]))
}

func (j *journal) spansOf(k kind) []event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.spans[k])
}

func (j *journal) has(k kind, subject string) bool { return !j.last(k, subject).IsZero() }

// faults leaves out those of the network.
func (j *journal) faults() (total int) {
	for _, k := range []kind{killed, diedAfterCommit, diedInPurge, killerStruck, frozen, paused, outage, diskFull} {
		total += j.count(k)
	}
	return total
}

// last returns the zero time for what never happened.
func (j *journal) last(k kind, subject string) time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latest[k][subject]
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var report strings.Builder
	for _, k := range slices.Sorted(maps.Keys(j.counts)) {
		fmt.Fprintf(&report, "%8d %s\n", j.counts[k], k)
	}
	return report.String()
}
