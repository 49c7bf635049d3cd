package recurring

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zone files

	cron "github.com/netresearch/go-cron"
)

const (
	maxSpec = 512
	// rarest is how many years may pass between two times of a spec. A fifth Monday in
	// February can take that long.
	rarest = 40
)

// parser takes either day field when both are given, as cron does.
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.Extended | cron.DowOrDom).
	WithMaxSearchYears(rarest)

// Spec is a set of due times, all of them whole seconds.
type Spec struct {
	// text is the same for all the ways to type one spec.
	text string
	zone *time.Location
	// Either every or calendar is set. The calendar knows nothing of zones: it works on
	// the readings of a clock, which are written as times in UTC.
	every    time.Duration
	calendar cron.Schedule
}

// ParseSpec reads five cron fields, "@daily" and its kin, or "@every 90s", after an
// optional "CRON_TZ=Europe/Berlin ".
func ParseSpec(text string) (Spec, error) {
	if len(text) > maxSpec {
		return Spec{}, fmt.Errorf("it has %d bytes: use up to %d", len(text), maxSpec)
	}
	s, fields := Spec{zone: time.UTC}, strings.Fields(strings.Trim(text, " \t\r\n\"'"))
	if len(fields) > 0 {
		if key, name, _ := strings.Cut(fields[0], "="); strings.EqualFold(key, "CRON_TZ") || strings.EqualFold(key, "TZ") {
			var err error
			if s.zone, err = loadZone(strings.Trim(name, `"'`)); err != nil {
				return Spec{}, err
			}
			fields = fields[1:]
		}
	}
	s.text = strings.ToLower(strings.Join(fields, " "))
	var err error
	if length, isEvery := strings.CutPrefix(s.text, "@every"); isEvery {
		s.every, err = parseEvery(length)
		s.text = "@every " + shortDuration(s.every)
	} else {
		s.calendar, err = parseCalendar(s.text)
	}
	if s.zone != time.UTC {
		s.text = "CRON_TZ=" + s.zone.String() + " " + s.text
	}
	return s, err
}

func parseEvery(length string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(length, " ", ""))
	if err != nil || d < time.Second || d%time.Second != 0 {
		return 0, errors.New("@every needs a length of whole seconds, such as 90s, 15m or 168h")
	}
	return d, nil
}

var zeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

func shortDuration(d time.Duration) string { return zeroUnits.Replace(d.String()) }

func parseCalendar(text string) (cron.Schedule, error) {
	calendar, err := parser.Parse("CRON_TZ=UTC " + text)
	if text == "" {
		err = errors.New("it names no time")
	}
	if err != nil {
		return nil, fmt.Errorf(`%w; write five fields (minute, hour, day, month, weekday), "@hourly", "@daily", "@weekly", "@monthly", "@yearly" or "@every 90s"`, err)
	}
	if calendar.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New(`no such time ever comes: check the day and the month, and write "L" for a month's last day`)
	}
	return calendar, nil
}

var word = regexp.MustCompile(`[a-z]+`)

func loadZone(name string) (*time.Location, error) {
	capitalised := word.ReplaceAllStringFunc(strings.ToLower(name), func(w string) string { return strings.ToUpper(w[:1]) + w[1:] })
	// "Local" may differ between the machines of one service.
	if name != "" && capitalised != "Local" {
		for _, spelling := range []string{name, capitalised, strings.ToUpper(name)} {
			if zone, err := time.LoadLocation(spelling); err == nil {
				return zone, nil
			}
		}
	}
	return nil, fmt.Errorf("%.80q is not a time zone: use a name such as Europe/Berlin or America/New_York", name)
}

// String returns the spec in its usual spelling.
func (s Spec) String() string { return s.text }

// Next returns the first due time after t, in the spec's zone.
func (s Spec) Next(t time.Time) time.Time {
	if s.every > 0 {
		seconds := int64(s.every / time.Second)
		return time.Unix((t.Unix()/seconds+1)*seconds, 0).In(s.zone)
	}
	// While the clocks repeat an hour, the next readings have been shown before.
	for reading := t.Add(s.offsetAt(t)).UTC(); ; {
		if reading = s.calendar.Next(reading); reading.IsZero() {
			return t.AddDate(rarest, 0, 0).Truncate(time.Second) // ParseSpec has ruled this out
		}
		if due := s.reaches(reading); due.After(t) {
			return due.In(s.zone)
		}
	}
}

// reaches returns the first moment at which the zone's clocks show a reading or, if
// they skip it, the moment at which they jump.
func (s Spec) reaches(reading time.Time) time.Time {
	const beyondAnyOffset = 26 * time.Hour
	before, after := s.offsetAt(reading.Add(-beyondAnyOffset)), s.offsetAt(reading.Add(beyondAnyOffset))
	for _, offset := range []time.Duration{before, after} {
		if t := reading.Add(-offset); s.offsetAt(t) == offset {
			return t
		}
	}
	jump, _ := reading.Add(-before).In(s.zone).ZoneBounds()
	return jump
}

func (s Spec) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}
