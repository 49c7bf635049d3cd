package settings

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Queues are the queue settings of host.json. Zero means not set.
type Queues struct {
	// Concurrency is the most messages that WebJobs would hold at once: a batch,
	// and those still running when it fetches the next.
	Concurrency     int
	MaxDequeueCount int
	MaxPoll         time.Duration
	SkipLocks       bool
	// IsVerbatim means that the host passes on a message's text undecoded.
	IsVerbatim bool
}

// queueKeys lists where a queue setting can be: in host.json of today, in that
// of Functions 1, and in the appsettings.json of a WebJob.
func queueKeys(name string) []string {
	return []string{hostSection + "extensions:queues:" + name, hostSection + "queues:" + name, "AzureWebJobs:extensions:queues:" + name}
}

// Queues returns the queue settings, or every mistake in them.
func (s *Settings) Queues() (q Queues, err error) {
	var batchErr, thresholdErr, countErr, pollErr, lockErr error
	q.Concurrency, batchErr = s.Get(queueKeys("batchSize")...).number(1)
	threshold := q.Concurrency / 2
	if setting := s.Get(queueKeys("newBatchThreshold")...); setting.Value != "" && q.Concurrency > 0 {
		threshold, thresholdErr = setting.number(0)
	}
	q.Concurrency += threshold
	q.MaxDequeueCount, countErr = s.Get(queueKeys("maxDequeueCount")...).number(1)
	q.MaxPoll, pollErr = s.Get(queueKeys("maxPollingInterval")...).interval()
	switch locks := s.Get(append(queueKeys("LockSagas"), hostSection+"LockSagas", "LockSagas")...); locks.word() {
	case "false":
		q.SkipLocks = true
	case "true", "":
	default:
		lockErr = locks.wrong("true or false")
	}
	q.IsVerbatim = s.Get(queueKeys("messageEncoding")...).word() == "none"
	return q, errors.Join(batchErr, thresholdErr, countErr, pollErr, lockErr)
}

func (s Setting) word() string { return strings.ToLower(strings.Trim(s.Value, " \t\r\n\"'")) }

func (s Setting) wrong(want string) error {
	return fmt.Errorf("%s is %.40q: use %s", s.Origin, s.Value, want)
}

func (s Setting) number(least int) (int, error) {
	if s.Value == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(s.word(), 10, 32)
	if err != nil || int(n) < least {
		return 0, s.wrong(fmt.Sprintf("a whole number from %d", least))
	}
	return int(n), nil
}

var timeSpan = regexp.MustCompile(`^(?:(\d{1,5})$|(?:(\d{1,5})\.)?(\d\d?):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$)`)

// parseTimeSpan reads a .NET TimeSpan, which is whole days or [DAYS.]HH:MM[:SS].
func parseTimeSpan(text string) (d time.Duration, isValid bool) {
	m := timeSpan.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	days, _ := strconv.Atoi(m[1] + m[2]) // none is zero
	d, err := time.ParseDuration("0" + m[3] + "h0" + m[4] + "m0" + m[5] + "s")
	return d + time.Duration(days)*24*time.Hour, err == nil
}

// interval reads a .NET TimeSpan, or the milliseconds of Functions 1.
func (s Setting) interval() (d time.Duration, err error) {
	if s.Value == "" {
		return 0, nil
	}
	if strings.Count(s.Value, ":") == 2 {
		d, _ = parseTimeSpan(s.word())
	} else if ms, err := s.number(100); err == nil {
		d = time.Duration(ms) * time.Millisecond
	}
	if d < time.Millisecond {
		return 0, s.wrong(`a time such as "00:00:02", or milliseconds from 100`)
	}
	return d, nil
}
