// Package check holds a build's types against what waits in a back end. It only reads.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// The problems. Package handlers describes them.
const (
	NoHandler      = "no handler"
	NoStep         = "no step"
	UnknownSaga    = "saga not registered"
	DoesNotDecode  = "does not decode"
	MigrationFails = "migration fails"
	TooNew         = "written by a newer build"
	MissingKey     = "key missing"
)

// The places where things wait.
const (
	runningSagas    = "running sagas"
	pendingTimeouts = "pending timeouts"
	openJoins       = "open joins"
	pendingUndos    = "pending undos"
	queued          = "queued messages"
	poisoned        = "poisoned messages"
	inSessions      = "messages in sessions"
	deferred        = "deferred messages"
	behindLimits    = "messages behind limits"
	subscribed      = "subscribed types"
	poisonedJobs    = "poisoned jobs"
	jobResults      = "job results"
)

// Finding is all that has one problem in one place, under one name.
type Finding struct {
	Place, Problem, Name string
	Count                int
	Example, Detail      string
}

// Report is what a check saw.
type Report struct {
	Service  string
	Findings []Finding
	Checked  map[string]int
	Unseen   []string
}

// maxFindings bounds a report's memory, since any sender can make up type names.
const maxFindings = 200

type checker struct {
	*worker.Worker
	build *service.Build
	// subscriptions are the service's, as they would be once this build has started.
	subscriptions []topics.Subscription

	mu       sync.Mutex
	findings map[[3]string]*Finding
	checked  map[string]int
	// gaps counts what was not seen, by the sentence that says so.
	gaps map[string]int
}

// Run checks a container. With an error it returns what it had found until then.
func Run(ctx context.Context, container *service.Container) (_ Report, err error) {
	build, err := container.Describe(ctx)
	if err != nil {
		return Report{Service: container.Name}, err
	}
	defer func() { err = errors.Join(err, build.Close(ctx)) }()
	c := &checker{Worker: build.Worker, build: build, findings: map[[3]string]*Finding{}, checked: map[string]int{}, gaps: map[string]int{}}
	if build.NotSetUp != nil {
		c.miss(0, fmt.Sprintf("anything: %v", build.NotSetUp))
		return c.report(), nil
	}
	type step func(context.Context) error
	steps := []step{c.checkQueues}
	if c.Backend.HasStore() {
		steps = []step{c.checkSubscriptions, c.checkQueues, c.checkSagas, c.checkOthersUndos, c.checkStoredMessages, c.checkJobs}
	}
	for _, next := range steps {
		if err := next(ctx); err != nil {
			return c.report(), fmt.Errorf("the check of %s did not finish: %w", c.Service, err)
		}
	}
	return c.report(), nil
}

func (c *checker) count(place string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checked[place]++
}

// miss notes n things that could not be seen, or with zero a gap that has no count.
func (c *checker) miss(n int, what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gaps[what] += n
}

// find keeps the least example, so that a report does not depend on the order of reads.
func (c *checker) find(place, problem, name, example string, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name, example = shorten(name), shorten(example)
	if c.findings[[3]string{place, problem, name}] == nil && len(c.findings) >= maxFindings {
		name = "(other names)"
	}
	key := [3]string{place, problem, name}
	if c.findings[key] == nil {
		c.findings[key] = &Finding{Place: place, Problem: problem, Name: name}
	}
	f := c.findings[key]
	if f.Count++; f.Count == 1 || example < f.Example {
		f.Example, f.Detail = example, envelope.ErrorText(cause)
	}
}

func shorten(text string) string { return fmt.Sprintf("%.1024s", text) }

// findUnreadable makes a finding of an error from reading stored bytes. It returns the
// error if it is an outage, which says nothing about those bytes.
func (c *checker) findUnreadable(place, name, example string, err error) error {
	switch missing, lacksKey := errors.AsType[*seal.MissingKeyError](err); {
	case lacksKey:
		c.find(place, MissingKey, missing.ID, example, missing)
	case sagas.IsTooNew(err):
		c.find(place, TooNew, name, example, err)
	case storage.IsRefusal(err):
		c.find(place, DoesNotDecode, name, example, err)
	default:
		return err
	}
	return nil
}

func (c *checker) report() Report {
	r := Report{Service: c.Service, Checked: c.checked}
	for _, f := range c.findings {
		r.Findings = append(r.Findings, *f)
	}
	slices.SortFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Place, b.Place), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Problem, b.Problem))
	})
	for _, what := range slices.Sorted(maps.Keys(c.gaps)) {
		if n := c.gaps[what]; n > 0 {
			what = fmt.Sprintf("%d of the %s", n, what)
		}
		r.Unseen = append(r.Unseen, what)
	}
	return r
}
