package sagas

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

// parent drives the rules for one run, and keeps its state and rows as a store would.
type parent struct {
	*testing.T
	state *State
	rows  map[place]Part
	sent  []collect.Send
}

func (p *parent) take(in *input, res result) decision {
	if part := testRules.partOf(p.state, in); part != nil {
		row, isStored := p.rows[place{part.Join, part.Index}]
		if !isStored {
			row = Part{Join: part.Join, Index: part.Index}
		}
		res.parts = []Part{row}
	}
	res.now, res.newRun, res.succeeded = noon, "1", true
	before := encode(p.T, p.state) + fmt.Sprint(p.rows)
	d := testRules.decide(p.state, in, res)
	if encode(p.T, p.state)+fmt.Sprint(p.rows) != before {
		p.Fatal("the decision changed what it was given")
	}
	if d.state != nil {
		p.state = new(State)
		if err := envelope.Unmarshal([]byte(encode(p.T, d.state)), p.state); err != nil {
			p.Fatal(err)
		}
		p.sent = append(p.sent, d.mark.Sends...)
	}
	for _, part := range d.parts {
		p.rows[place{part.Join, part.Index}] = part
	}
	return d
}

func forkOf(id string) collect.Send {
	s := sendOf(id)
	s.Join = "a"
	return s
}

func forkingStep(n int) result {
	return result{sends: several("part", n, forkOf), effects: collect.Effects{Joins: []collect.Send{forkOf("joined")}}}
}

func newParent(t *testing.T, parts int) *parent {
	p := &parent{T: t, rows: map[place]Part{}}
	step := forkingStep(parts)
	step.effects.Undo = []collect.Send{sendOf("undo")}
	p.take(message(Starter), step)
	return p
}

func (p *parent) part(i int) envelope.Part { return *p.sent[i].Envelope.Part }

func (p *parent) timesSent(id string) int {
	return len(slices.DeleteFunc(idsOf(p.sent), func(sent string) bool { return sent != id }))
}

func reportOf(part envelope.Part, errorText string, dues ...envelope.Dues) *input {
	part.Dues = dues
	return message(PartReport, func(in *input) { in.run, in.report = "1", envelope.PartReport{Part: part, Error: errorText} })
}

func endOf(part envelope.Part, errorText string, dues envelope.Dues) *input {
	in := reportOf(part, errorText, dues)
	in.report.IsOfChild = true
	return in
}

func duesOf(part envelope.Part, handler string, sent int, startsChild bool) envelope.Dues {
	d := envelope.Dues{From: part.Sender("parts", handler), Sent: sent}
	if startsChild {
		d.Child = envelope.Child{Service: "parts", Saga: handler, Instance: strconv.Itoa(part.Index)}
	}
	return d
}

func sentBy(part envelope.Part, d envelope.Dues, number int, isReply bool) envelope.Part {
	part.From, part.Number, part.IsReply = d.From, number, isReply
	return part
}

func replyOf(part envelope.Part, d envelope.Dues, number int) *input {
	return message(Reply, func(in *input) { in.run, in.envelope.Part = "1", new(sentBy(part, d, number, true)) })
}

func joinedMessage() *input {
	return message(Joined, func(in *input) { in.run, in.envelope.ID = "1", "joined" })
}

func TestWhenAPartEnds(t *testing.T) {
	part := newParent(t, 1).part(0)
	var (
		plain, child = duesOf(part, "plain", 1, false), duesOf(part, "child", 0, true)
		talkative    = duesOf(part, "child", 1, true)
		copied       = sentBy(part, plain, 1, false)
		unknown      = envelope.Part{Service: part.Service, Run: part.Run, Join: 1, Index: 1}
	)
	for name, c := range map[string]struct {
		messages []*input
		want     string
	}{
		"handled":                            {[]*input{reportOf(part, "")}, "1 of 1"},
		"poisoned, and then retried":         {[]*input{reportOf(part, "no"), reportOf(part, "")}, "1 of 1, 1 failed"},
		"handled, and a copy poisoned":       {[]*input{reportOf(part, "", plain), reportOf(part, "no"), replyOf(part, plain, 1)}, "1 of 1"},
		"a reply is missing":                 {[]*input{reportOf(part, "", plain)}, "0 of 1"},
		"only the reply":                     {[]*input{replyOf(part, plain, 1)}, "0 of 1"},
		"the reply first":                    {[]*input{replyOf(part, plain, 1), reportOf(part, "", plain)}, "1 of 1"},
		"a running child":                    {[]*input{reportOf(part, "", child)}, "0 of 1"},
		"a child that ended first":           {[]*input{endOf(part, "", child), reportOf(part, "", child)}, "1 of 1"},
		"an aborted child":                   {[]*input{reportOf(part, "", child), endOf(part, "no", child)}, "1 of 1, 1 failed"},
		"a child's late reply":               {[]*input{reportOf(part, "", child), endOf(part, "", talkative)}, "0 of 1"},
		"a poisoned handler, and a child":    {[]*input{reportOf(part, "no", child)}, "0 of 1"},
		"a forwarded copy that was poisoned": {[]*input{reportOf(part, "", plain), reportOf(copied, "no")}, "1 of 1, 1 failed"},
		"a part that was never forked":       {[]*input{reportOf(unknown, "")}, "0 of 1"},
	} {
		p := newParent(t, 1)
		for _, in := range c.messages {
			p.take(in, result{})
		}
		if j := p.state.Forks.Joins[0]; j.Progress() != c.want || p.timesSent("joined") != j.Succeeded+j.Failed {
			t.Errorf("%s: got %q and %d messages for the step, want %q", name, j.Progress(), p.timesSent("joined"), c.want)
		}
	}
}

func TestAPartThatIsAddedBeforeTheStepRunsHoldsItBack(t *testing.T) {
	p := newParent(t, 1)
	p.take(reportOf(p.part(0), ""), result{})
	p.take(message(ByKey), forkingStep(1))
	treatments := []treatment{testRules.treat(p.state, joinedMessage())}
	p.take(reportOf(p.part(2), ""), result{})
	treatments = append(treatments, testRules.treat(p.state, joinedMessage()))
	p.take(joinedMessage(), result{})
	treatments = append(treatments, testRules.treat(p.state, joinedMessage()))
	if !slices.Equal(treatments, []treatment{ignore, runStep, ignore}) || p.timesSent("joined") != 2 {
		t.Errorf("got the treatments %v and the sends %v", treatments, idsOf(p.sent))
	}
}

// randomFate returns all that a parent will hear of a message, and whether any of it is a failure.
func randomFate(random *rand.Rand, part envelope.Part, depth int) (messages []*input, hasFailed bool) {
	anError := func() string {
		if random.IntN(6) > 0 {
			return ""
		}
		hasFailed = true
		return "no"
	}
	var dues []envelope.Dues
	for handler := range random.IntN(3) {
		d := duesOf(part, strconv.Itoa(handler), random.IntN(3), random.IntN(2) == 0)
		if dues = append(dues, d); d.Child != (envelope.Child{}) {
			d.Sent += random.IntN(3)
			messages = append(messages, endOf(part, anError(), d))
		}
		for n := 1; n <= d.Sent; n++ {
			switch random.IntN(4 - depth) {
			case 0:
				messages = append(messages, replyOf(part, d, n))
			case 1:
				messages = append(messages, reportOf(sentBy(part, d, n, true), ""))
			default:
				more, failed := randomFate(random, sentBy(part, d, n, false), depth+1)
				messages, hasFailed = append(messages, more...), hasFailed || failed
			}
		}
	}
	messages = append(messages, reportOf(part, anError(), dues...))
	return messages, hasFailed
}

func TestAJoinEndsWithItsLastMessageInAnyOrder(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		parts := 1 + random.IntN(4)
		p, want := newParent(t, parts), Join{Parts: parts}
		var messages []*input
		for i := range parts {
			fate, hasFailed := randomFate(random, p.part(i), 0)
			if messages = append(messages, fate...); hasFailed {
				want.Failed++
			} else {
				want.Succeeded++
			}
		}
		random.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })
		for i, in := range messages {
			if p.timesSent("joined") > 0 {
				t.Fatalf("seed %d: the join ended %d messages early", seed, len(messages)-i)
			}
			p.take(in, result{})
			p.take(messages[random.IntN(i+1)], result{}) // a duplicate, with no mark to stop it
		}
		if got := p.state.Forks.Joins[0].Progress(); got != want.Progress() || p.timesSent("joined") != 1 {
			t.Fatalf("seed %d: got %s and %d messages for the step, want %s", seed, got, p.timesSent("joined"), want.Progress())
		}
	}
}

func TestAParentsUndosWaitForTheChildrenThatItFinds(t *testing.T) {
	p := newParent(t, 3)
	running, starting := duesOf(p.part(0), "child", 0, true), duesOf(p.part(1), "child", 0, true)
	p.take(reportOf(p.part(0), "", running), result{})
	enlisted := Part{Join: 1, Index: 1}
	enlisted.noteChild(starting, childStarting)
	search := message(AbortChildren, func(in *input) { in.run = "1" })
	for i, c := range []struct {
		in   *input
		res  result
		want string
	}{
		{message(ByKey), result{effects: collect.Effects{Aborted: true}}, "[sagabus.AbortChildren] 0"},
		{message(Receipt, func(in *input) { in.envelope.InReplyTo, in.body = "undo", []byte("{}") }), result{}, "[] 0"},
		{search, result{parts: []Part{p.rows[place{1, 0}]}, cursor: "more"}, "[sagabus.Stop sagabus.AbortChildren] 0"},
		{endOf(p.part(0), "aborted", running), result{}, "[] 0"},
		{search, result{parts: []Part{enlisted}}, "[sagabus.Stop] 0"},
		{search, result{}, "[] 0"},
		{reportOf(p.part(1), "", starting), result{}, "[sagabus.Stop] 0"},
		{endOf(p.part(1), "aborted", starting), result{}, "[] 1"},
		{endOf(p.part(1), "aborted", starting), result{}, "[] 1"},
		{reportOf(p.part(2), ""), result{}, "[] 1"},
	} {
		var types []string
		for _, n := range p.take(c.in, c.res).notices {
			types = append(types, n.messageType)
		}
		if got := fmt.Sprint(types, p.timesSent("undo")); got != c.want {
			t.Fatalf("message %d: got the notices and undos %s, want %s", i, got, c.want)
		}
	}
	if p.timesSent("joined") > 0 {
		t.Error("the step of an aborted run's join was sent for")
	}
}

func TestAnOrderFromAParentSparesAnotherRunOfTheKey(t *testing.T) {
	part := newParent(t, 1).part(0)
	order, _ := envelope.Marshal(envelope.Stop{ChildOf: part.Run})
	for started, want := range map[*envelope.Part]bool{&part: true, nil: false} {
		run := testRules.decide(nil, message(Starter, func(in *input) { in.envelope.Part = started }), result{newRun: "2", succeeded: true}).state
		d := testRules.decide(run, message(Stop, func(in *input) { in.body = order }), result{})
		if isAborted := d.state != nil && len(d.notices) == 1; isAborted != want {
			t.Errorf("a run started by %v: aborted and reported is %v", started, isAborted)
		}
	}
}

func TestNumbersAreASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var set numbers
	seen := map[int]bool{}
	for len(seen) < 50 {
		n, isNew := 1+random.IntN(50), false
		if set, isNew = set.with(n); isNew == seen[n] {
			t.Fatalf("%d is new to %v: %v", n, set, isNew)
		}
		seen[n] = true
		reach := 0
		for seen[reach+1] {
			reach++
		}
		if !set.reach(reach) || set.reach(reach+1) {
			t.Fatalf("%v does not reach just %d", set, reach)
		}
	}
	if len(set) != 1 {
		t.Errorf("the ranges %v are not merged", set)
	}
}
