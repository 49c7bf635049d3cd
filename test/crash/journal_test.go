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
)

// What the campaign does and finds.
const (
	overtaken kind = "pauses overtaken"
	outage    kind = "server outages"
	diskFull  kind = "full disks"
	accepted  kind = "transfers accepted"
	resent    kind = "transfers sent twice"
	poisoned  kind = "poison messages"
	unnoted   kind = "uploads left over because their note could not be written"
)

type event struct {
	Kind    kind
	Subject string
	At      time.Time
}

// journal collects the events of all processes.
type journal struct {
	mu     sync.Mutex
	counts map[kind]int
	// latest is the time of the latest event of each kind and subject.
	latest map[kind]map[string]time.Time
}

func newJournal() *journal {
	return &journal{counts: map[kind]int{}, latest: map[kind]map[string]time.Time{}}
}

func (j *journal) record(e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[e.Kind]++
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
