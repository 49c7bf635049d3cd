package catalog

import (
	"maps"
	"slices"

	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Schedules has what a process's build says of each of its schedules, by name.
type Schedules map[string]string

// ScheduleSeenKey names the row that says when a process with a schedule was last live.
func ScheduleSeenKey(service, name string) string {
	return ledger.Key(ledger.Schedule, service, name, "seen")
}

func (s Schedules) seen(service string, now []byte) (rows []ledger.Record) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		rows = append(rows, ledger.Record{Key: ScheduleSeenKey(service, name), Payload: now})
	}
	return rows
}

// Definitions returns what each process that has a schedule says of it.
func (r *Readers) Definitions(schedule string) (definitions []string) {
	for _, reader := range r.live {
		if definition, has := reader.Schedules[schedule]; has {
			definitions = append(definitions, definition)
		}
	}
	return definitions
}
