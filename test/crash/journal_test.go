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
	referenced      kind = "blob references stored"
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
	cutOff    kind = "uploads cut off and left over"
)

type event struct {
	Kind    kind
	Subject string
	At      time.Time
}

// sighting is the latest event of one kind and subject.
type sighting struct {
	at time.Time
	// by is a worker's serial number, or zero for the campaign's own process.
	by int
}

// journal collects the events of all processes.
type journal struct {
	mu     sync.Mutex
	counts map[kind]int
	latest map[kind]map[string]sighting
	// lastFault is when each process last met a fault.
	lastFault map[int]time.Time
}

func newJournal() *journal {
	return &journal{counts: map[kind]int{}, latest: map[kind]map[string]sighting{}, lastFault: map[int]time.Time{}}
}

func (j *journal) record(process int, e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[e.Kind]++
	if j.latest[e.Kind] == nil {
		j.latest[e.Kind] = map[string]sighting{}
	}
	if e.At.After(j.latest[e.Kind][e.Subject].at) {
		j.latest[e.Kind][e.Subject] = sighting{e.At, process}
	}
	switch e.Kind {
	case callFailed, killed, killerStruck, diedAfterCommit:
		j.lastFault[process] = time.Now()
	}
}

func (j *journal) add(k kind) { j.record(0, event{Kind: k, At: time.Now()}) }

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
	return j.latest[k][subject].at
}

// wasCutOff tells whether a blob's uploader met a fault, and no message or row
// is known to have named the blob.
func (j *journal) wasCutOff(blob string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	upload, isKnown := j.latest[uploading][blob]
	_, isReferenced := j.latest[referenced][blob]
	return isKnown && !isReferenced && j.lastFault[upload.by].After(upload.at)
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
