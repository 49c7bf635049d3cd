package sagas

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

var (
	testRules = rules{service: "orders", saga: "order", id: "k", earlyWait: time.Minute, version: 1, maxData: 100}
	noon      = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
)

func sendOf(id string) collect.Send {
	e := &envelope.Envelope{}
	e.ID, e.Source, e.Type = id, "orders", "test.Message"
	return collect.Send{Kind: collect.ToService, To: "orders", Envelope: e}
}

// message is a command that was sent a second after noon, with changes.
func message(kind Kind, changes ...func(*input)) *input {
	in := &input{kind: kind, envelope: sendOf("m").Envelope, key: "k", sentAt: noon.Add(time.Second), canWait: true}
	for _, change := range changes {
		change(in)
	}
	return in
}

func TestTreatment(t *testing.T) {
	undo := sendOf("undo")
	undo.Envelope.Session = "s"
	var (
		running      = &State{Run: "1", Status: Running, Timeouts: []collect.Timeout{{ID: "m"}}}
		compensating = &State{Run: "1", Status: Compensating, AbortedAt: noon, UpdatedAt: noon.Add(time.Hour), Undo: []collect.Send{undo}}
		completed    = &State{Run: "1", Status: Completed, UpdatedAt: noon}

		thisRun    = func(in *input) { in.run = "1" }
		otherRun   = func(in *input) { in.run = "0" }
		sentBefore = func(in *input) { in.sentAt = noon.Add(-time.Second) }
		noTime     = func(in *input) { in.sentAt = time.Time{} }
		waited     = func(in *input) { in.waited = time.Minute }
		direct     = func(in *input) { in.canWait = false }
		hooked     = func(in *input) { in.hasHook = true }
		expired    = func(in *input) { in.isExpired = true }
		event      = func(in *input) { in.envelope.Topic = "news" }
		moved      = func(in *input) { in.envelope.ID = "old" }
		resumed    = func(in *input) { in.envelope.Deferrals = 1 }
		answer     = func(in *input) { in.envelope.InReplyTo = "undo" }
		inSession  = func(in *input) { in.envelope.Session = "s" }
	)
	for name, c := range map[string]struct {
		state *State
		in    *input
		want  treatment
	}{
		"a starter with no run":                 {nil, message(Starter), runStep},
		"a starter joins a run":                 {running, message(Starter), runStep},
		"a starter after the end":               {completed, message(Starter, sentBefore), runStep},
		"a starter during undos":                {compensating, message(Starter), awaitUndo},
		"a starter in an undo's session":        {compensating, message(Starter, inSession), refuseToBlockUndo},
		"an expired starter":                    {nil, message(Starter, expired), discardExpired},
		"a command for a run":                   {running, message(ByKey), runStep},
		"an early command":                      {nil, message(ByKey, hooked), awaitStart},
		"an early command that has waited":      {nil, message(ByKey, waited), refuse},
		"an early event that has waited":        {nil, message(ByKey, waited, event), ignore},
		"an early message with a hook":          {nil, message(ByKey, waited, hooked), hookNotStarted},
		"an early direct call":                  {nil, message(ByKey, direct), refuse},
		"a command sent after the end":          {completed, message(ByKey), awaitStart},
		"a command with no time":                {completed, message(ByKey, noTime), awaitStart},
		"a command that no next run took":       {completed, message(ByKey, waited), refuse},
		"an event that no next run took":        {completed, message(ByKey, waited, event), dropLate},
		"a hook when no next run came":          {completed, message(ByKey, waited, hooked), hookEnded},
		"a command sent before the end":         {completed, message(ByKey, sentBefore), refuse},
		"an event sent before the end":          {completed, message(ByKey, sentBefore, event), dropLate},
		"a reply by key sent before the end":    {completed, message(ByKey, sentBefore, answer), dropLate},
		"a command sent after an abort":         {compensating, message(ByKey), awaitUndo},
		"a command sent before an abort":        {compensating, message(ByKey, sentBefore), refuse},
		"a command in an undo's session":        {compensating, message(ByKey, inSession), awaitStart},
		"a command whose alias's run has ended": {running, message(ByAlias, otherRun), refuse},
		"a reply":                               {running, message(Reply, thisRun), runStep},
		"a reply after the end":                 {completed, message(Reply, thisRun), dropLate},
		"a reply to an earlier run":             {running, message(Reply, otherRun), dropLate},
		"a reply to a purged run":               {nil, message(Reply, thisRun, hooked), hookEnded},
		"a timeout":                             {running, message(Timeout, thisRun), runStep},
		"a moved timeout":                       {running, message(Timeout, thisRun, moved), ignore},
		"a resumed timeout":                     {running, message(Timeout, thisRun, moved, resumed), runStep},
		"a timeout of an earlier run":           {running, message(Timeout, otherRun), ignore},
		"a group's copy after the end":          {completed, message(ByGroup, thisRun), ignore},
		"a receipt":                             {compensating, message(Receipt, thisRun, answer), takeReceipt},
		"a receipt for another undo":            {compensating, message(Receipt, thisRun), ignore},
		"a receipt for another run":             {compensating, message(Receipt, otherRun, answer), ignore},
	} {
		if got := testRules.treat(c.state, c.in); got != c.want {
			t.Errorf("%s: got treatment %d, want %d", name, got, c.want)
		}
	}
}

func TestSentAt(t *testing.T) {
	at := func(hours int) time.Time { return noon.Add(time.Duration(hours) * time.Hour) }
	var none time.Time
	for name, c := range map[string]struct{ claimed, due, enqueued, want time.Time }{
		"the sender is behind":     {at(-1), none, at(0), at(0)},
		"the queue is behind":      {at(1), none, at(0), at(1)},
		"scheduled":                {at(-99), at(2), at(-99), at(2)},
		"no time of its own":       {none, none, at(0), at(0)},
		"older than the retention": {at(-25), none, at(0), at(-25)},
	} {
		e := &envelope.Envelope{}
		e.Time, e.DueAt = c.claimed, c.due
		if got := sentAt(e, c.enqueued, at(-24)); !got.Equal(c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAStarterReturnsBeforeOthersGiveUpOnIt(t *testing.T) {
	for _, earlyWait := range []time.Duration{time.Second, time.Minute, time.Hour} {
		r := rules{earlyWait: earlyWait}
		if wait, _ := errors.AsType[*worker.Wait](r.whyNot(awaitUndo, nil, message(Starter))); wait.Longest > earlyWait/2 {
			t.Errorf("a starter stays away for %s, and others wait %s", wait.Longest, earlyWait)
		}
	}
}

func several[T any](prefix string, n int, of func(name string) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = of(prefix + strconv.Itoa(i))
	}
	return items
}

func TestLimits(t *testing.T) {
	timeout := func(name string) collect.Timeout { return collect.Timeout{Name: name, ID: name} }
	undos := func(n int) State { return State{Undo: several("old", n, sendOf)} }
	timeouts := func(n int) State { return State{Timeouts: several("old", n, timeout)} }
	oneUndo, oneTimeout := several("new", 1, sendOf), several("new", 1, timeout)
	for name, c := range map[string]struct {
		state   State
		asked   collect.Effects
		refusal string
	}{
		"the last undo":           {undos(maxUndos - 1), collect.Effects{Undo: oneUndo}, ""},
		"one undo more":           {undos(maxUndos), collect.Effects{Undo: oneUndo}, "1000 undo"},
		"one more, and an abort":  {undos(maxUndos), collect.Effects{Undo: oneUndo, Aborted: true}, ""},
		"undos stored past it":    {undos(maxUndos + 1), collect.Effects{Undo: oneUndo}, ""},
		"an undo's id twice":      {undos(1), collect.Effects{Undo: several("old", 1, sendOf)}, "bus.WithID"},
		"the last timeout":        {timeouts(maxTimeouts - 1), collect.Effects{Timeouts: oneTimeout}, ""},
		"one timeout more":        {timeouts(maxTimeouts), collect.Effects{Timeouts: oneTimeout}, "1000 pending"},
		"all timeouts moved":      {timeouts(maxTimeouts), collect.Effects{Timeouts: timeouts(maxTimeouts).Timeouts}, ""},
		"timeouts stored past it": {timeouts(maxTimeouts + 1), collect.Effects{Timeouts: oneTimeout}, ""},
		"the last alias":          {State{}, collect.Effects{Aliases: several("a", maxLinks, strings.Clone)}, ""},
		"one group more":          {State{}, collect.Effects{Aliases: several("a", maxLinks, strings.Clone), Groups: []string{"g"}}, "200 aliases"},
	} {
		c.state.Status = Running
		d := testRules.decide(&c.state, message(ByKey), result{now: noon, succeeded: true, effects: c.asked})
		if c.refusal == "" && d.err != nil || c.refusal != "" && (!storage.IsRefusal(d.err) || !strings.Contains(fmt.Sprint(d.err), c.refusal) || d.mark != nil) {
			t.Errorf("%s: got %v, want %q", name, d.err, c.refusal)
		}
	}
}

func TestAnAbortSendsTheNewestUndoAfterTheStepsOwnSends(t *testing.T) {
	last := sendOf("2")
	last.Envelope.Session = "s"
	started := testRules.decide(nil, message(Starter), result{now: noon, newRun: "run", succeeded: true, effects: collect.Effects{
		Undo: []collect.Send{sendOf("1"), last}, Aliases: []string{"x"}, Groups: []string{"y"}, Timeouts: []collect.Timeout{{ID: "t"}},
	}})
	later := noon.Add(time.Hour)
	d := testRules.decide(started.state, message(ByKey), result{now: later, succeeded: true, sends: []collect.Send{sendOf("own")},
		effects: collect.Effects{Completed: true, Aborted: true, Reason: "why"}})
	s := d.state
	got := []any{s.Status, s.Reason, s.AbortedAt, s.Position, len(s.Timeouts), idsOf(d.mark.Sends), d.mark.Sends[1].Envelope.Time, len(d.mark.Unlink), d.mark.Unlink[0].Key}
	want := []any{Compensating, "why", later, later.UnixMicro(), 0, []string{"own", "2"}, later, 1, "g:order:y:k:run"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func idsOf(sends []collect.Send) (ids []string) {
	for _, s := range sends {
		ids = append(ids, s.Envelope.ID)
	}
	return ids
}
