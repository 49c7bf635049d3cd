package inspect

import (
	"testing"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/failures"
)

func run(id, message, cause, handler string, outcome worker.Outcome) history.Record {
	return history.Record{ID: id, Service: "s", Handler: handler, Outcome: outcome, Message: history.Message{ID: message, Source: "s", CausationID: cause}}
}

func step(id, message, cause, key string, outcome worker.Outcome) history.Record {
	r := run(id, message, cause, "saga:order", outcome)
	r.Saga = history.Saga{Name: "order", Instance: key}
	return r
}

var mine = failures.Saga{Service: "s", Name: "order", Instance: "mine"}

func idsOf(runs []history.Record) (ids string) {
	for _, r := range runs {
		ids += r.ID + " "
	}
	return ids
}

func TestATimelineGetsWhatWasPoisonedOrIsStillFailing(t *testing.T) {
	got := idsOf(failuresAmong(causedBy(mine, []history.Record{
		step("start", "m", "", "mine", worker.Handled), step("own", "reply", "m", "mine", worker.Failed),
		run("mended", "a", "m", "h", worker.Poisoned), run("1", "a", "m", "h", worker.Handled),
		run("unrouted", "b", "m", "", worker.Failed), run("2", "b", "m", "h", worker.Handled),
		run("earlier", "c", "m", "h", worker.Failed), run("latest", "c", "m", "h", worker.Poisoned), run("3", "c", "m", "other", worker.Handled),
		run("indirect", "d", "a", "h", worker.Failed),
		run("unrelated", "e", "x", "h", worker.Poisoned),
	}), mine))
	if got != "mended latest indirect " {
		t.Errorf("got %q", got)
	}
}

func TestAKeysPartEndsAtTheSagaThatStartedIt(t *testing.T) {
	got := idsOf(causedBy(mine, []history.Record{
		step("import", "i", "", "parent", worker.Handled),
		step("sibling", "a", "i", "other", worker.Handled), step("start", "b", "i", "mine", worker.Handled),
		step("child", "c", "b", "child", worker.Handled), run("grandchild", "d", "c", "h", worker.Handled),
		step("report", "e", "b", "parent", worker.Handled), step("next", "f", "e", "third", worker.Handled),
	}))
	if got != "start child grandchild report " {
		t.Errorf("got %q", got)
	}
}
