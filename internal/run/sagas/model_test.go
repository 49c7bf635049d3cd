package sagas

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// model is one key of a saga as the manual describes it.
type model struct {
	run, data string
	status    Status
	stoppedAt time.Time
	undos     []string
	timeouts  map[string]string
}

// take returns a message's outcome and the ids of what is sent.
func (m *model) take(in *input, res result) (outcome string, sent []string) {
	isMine := in.run == "" || in.run == m.run
	switch in.kind {
	case Receipt:
		if !isMine || m.status != Compensating || m.undos[len(m.undos)-1] != in.envelope.InReplyTo {
			return "ignored", nil
		}
		if string(in.body) != "{}" {
			return "stored", nil
		}
		m.undos = m.undos[:len(m.undos)-1]
		return "stored", m.undo()
	case Timeout:
		if !isMine || !slices.Contains(slices.Collect(maps.Values(m.timeouts)), in.envelope.ID) {
			return "ignored", nil
		}
	case Starter:
		if m.status == Compensating {
			return "waits", nil
		}
	default:
		if !isMine || m.status != Running {
			return m.miss(in), nil
		}
	}
	if res.err != nil {
		return "failed", nil
	}
	return "stored", m.step(in, res)
}

func (m *model) miss(in *input) string {
	isEvent := in.envelope.Topic != ""
	switch {
	case in.kind == Reply:
		return "late"
	case in.waited == 0 && !in.sentAt.Before(m.stoppedAt):
		return "waits"
	case isEvent && m.run == "":
		return "ignored"
	case isEvent:
		return "late"
	}
	return "poisoned"
}

func (m *model) step(in *input, res result) (sent []string) {
	if m.status != Running {
		*m = model{run: res.newRun, status: Running, timeouts: map[string]string{}}
	}
	m.data, m.undos, sent = string(res.data), append(m.undos, idsOf(res.effects.Undo)...), idsOf(res.sends)
	for _, t := range res.effects.Timeouts {
		m.timeouts[t.Name] = t.ID
	}
	maps.DeleteFunc(m.timeouts, func(_, id string) bool { return id == "" || id == in.envelope.ID })
	switch {
	case res.effects.Aborted:
		m.status, m.stoppedAt, m.timeouts = Compensating, res.now, nil
		return append(sent, m.undo()...)
	case res.effects.Completed:
		m.status, m.stoppedAt, m.timeouts, m.undos = Completed, res.now, nil, nil
	}
	return sent
}

func (m *model) undo() []string {
	if len(m.undos) == 0 {
		m.status = Aborted
		return nil
	}
	return m.undos[len(m.undos)-1:]
}

func outcomeOf(d decision) string {
	_, isWait := errors.AsType[*worker.Wait](d.err)
	switch {
	case isWait:
		return "waits"
	case storage.IsRefusal(d.err):
		return "poisoned"
	case d.err != nil:
		return "failed"
	case d.isLate:
		return "late"
	case d.mark != nil:
		return "stored"
	}
	return "ignored"
}

// randomMessage often names the run, timeout or undo that the model waits for.
func randomMessage(random *rand.Rand, m *model, now time.Time) *input {
	pick := func(ids ...string) string { return ids[random.IntN(len(ids))] }
	in := message([]Kind{Starter, ByKey, Reply, Timeout, Receipt}[random.IntN(5)])
	in.sentAt, in.waited = now.Add(-time.Duration(random.IntN(4))*time.Second), time.Duration(random.IntN(2))*time.Minute
	in.envelope.Topic, in.body = pick("", "news"), []byte(pick("{}", "{}", `{"error":"no"}`))
	if in.kind != Starter && in.kind != ByKey {
		if in.run = pick(m.run, m.run, ""); in.run == "" {
			in.run = "earlier"
		}
	}
	switch in.kind {
	case Timeout:
		in.envelope.ID = pick(append(slices.Sorted(maps.Values(m.timeouts)), "moved")...)
	case Receipt:
		in.envelope.InReplyTo = pick(append(slices.Clone(m.undos), "unknown")...)
	}
	return in
}

func randomStep(random *rand.Rand, id string, now time.Time) result {
	if random.IntN(8) == 0 {
		return result{now: now, err: errors.New("the step failed")}
	}
	asked := collect.Effects{Aborted: random.IntN(8) == 0, Completed: random.IntN(8) == 0, Undo: several("undo"+id+".", random.IntN(2), sendOf)}
	for _, name := range []string{"a", "b"} {
		if change := random.IntN(4); change < 2 {
			asked.Timeouts = append(asked.Timeouts, collect.Timeout{Name: name, ID: []string{"", name + id}[change]})
		}
	}
	return result{now: now, newRun: "run" + id, succeeded: true, data: []byte(id), effects: asked, sends: several("send"+id+".", random.IntN(3), sendOf)}
}

func TestDecisionsFollowTheModel(t *testing.T) {
	outcomes := map[string]bool{}
	for seed := range uint64(100) {
		random, m := rand.New(rand.NewPCG(seed, 0)), &model{}
		var state *State
		for n := range 200 {
			now := noon.Add(time.Duration(n) * time.Second)
			in, step := randomMessage(random, m, now), randomStep(random, strconv.Itoa(n), now)
			res := result{now: now}
			if testRules.treat(state, in) == runStep {
				res = step
			}
			before := encode(t, state)
			d := testRules.decide(state, in, res)
			if encode(t, state) != before {
				t.Fatalf("seed %d, message %d: the decision changed the state that it was given", seed, n)
			}
			var sent []string
			if d.mark != nil {
				sent = idsOf(d.mark.Sends)
			}
			if d.state != nil { // the next step gets it from the store
				state = new(State)
				if err := envelope.Unmarshal([]byte(encode(t, d.state)), state); err != nil {
					t.Fatal(err)
				}
			}
			outcome, wantSent := m.take(in, step)
			got, want := fmt.Sprint(outcomeOf(d), sent, modelOf(state)), fmt.Sprint(outcome, wantSent, *m)
			if outcomes[outcome+" "+string(m.status)] = true; got != want {
				t.Fatalf("seed %d, message %d (%+v) on %s:\n got %s\nwant %s", seed, n, in, before, got, want)
			}
		}
	}
	for _, wanted := range []string{"stored aborted", "waits compensating", "waits completed", "poisoned aborted", "late running", "failed running", "ignored "} {
		if !outcomes[wanted] {
			t.Errorf("no message had the outcome and status %q", wanted)
		}
	}
}

func modelOf(s *State) model {
	if s == nil {
		return model{}
	}
	m := model{run: s.Run, data: string(s.Data), status: s.Status, undos: idsOf(s.Undo), timeouts: map[string]string{}}
	if s.Status != Running {
		m.stoppedAt = s.stoppedAt()
	}
	for _, t := range s.Timeouts {
		m.timeouts[t.Name] += t.ID
	}
	return m
}

func encode(t *testing.T, s *State) string {
	encoded, err := envelope.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}
