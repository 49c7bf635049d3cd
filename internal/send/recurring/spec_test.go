package recurring

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, text string) Spec {
	t.Helper()
	s, err := ParseSpec(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return s
}

func at(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse("2006-01-02T15:04Z07:00", text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestDueTimes(t *testing.T) {
	const berlin = "CRON_TZ=Europe/Berlin "
	for name, c := range map[string]struct{ spec, after, want string }{
		"the default zone is UTC":           {"@daily", "2027-01-01T23:30-05:00", "2027-01-03T00:00Z"},
		"a skipped time is due at the jump": {berlin + "30 2 * * *", "2027-03-27T00:00Z", "2027-03-27T02:30+01:00 2027-03-28T03:00+02:00 2027-03-29T02:30+02:00"},
		"skipped times are due once":        {berlin + "*/30 * * * *", "2027-03-28T01:15+01:00", "2027-03-28T01:30+01:00 2027-03-28T03:00+02:00 2027-03-28T03:30+02:00"},
		"a repeated time is due once":       {berlin + "30 2 * * *", "2027-10-30T12:00Z", "2027-10-31T02:30+02:00 2027-11-01T02:30+01:00"},
		"also seen from the second hour":    {berlin + "30 2 * * *", "2027-10-31T02:10+01:00", "2027-11-01T02:30+01:00"},
		"west of Greenwich, forwards":       {"CRON_TZ=America/New_York 30 2 * * *", "2027-03-13T12:00Z", "2027-03-14T03:00-04:00 2027-03-15T02:30-04:00"},
		"west of Greenwich, back":           {"CRON_TZ=America/New_York 30 1 * * *", "2027-11-06T12:00Z", "2027-11-07T01:30-04:00 2027-11-08T01:30-05:00"},
		"a skipped midnight":                {"CRON_TZ=America/Sao_Paulo @daily", "2018-11-03T12:00Z", "2018-11-04T01:00-02:00 2018-11-05T00:00-02:00"},
		"a change of half an hour":          {"CRON_TZ=Australia/Lord_Howe 15 2 * * *", "2027-10-02T00:00Z", "2027-10-03T02:30+11:00 2027-10-04T02:15+11:00"},
		"a skipped day":                     {"CRON_TZ=Pacific/Apia 0 12 * * *", "2011-12-29T13:00-10:00", "2011-12-31T00:00+14:00 2011-12-31T12:00+14:00"},
		"the end of a far leap year":        {berlin + "@daily", "2040-12-30T12:00Z", "2040-12-31T00:00+01:00 2041-01-01T00:00+01:00"},
		"the 31st skips short months":       {"0 0 31 * *", "2027-01-31T00:00Z", "2027-03-31T00:00Z 2027-05-31T00:00Z 2027-07-31T00:00Z 2027-08-31T00:00Z"},
		"the last day does not":             {"0 0 L * *", "2028-01-31T00:00Z", "2028-02-29T00:00Z 2028-03-31T00:00Z 2028-04-30T00:00Z"},
		"29 February":                       {"0 0 29 2 *", "2093-01-01T00:00Z", "2096-02-29T00:00Z 2104-02-29T00:00Z"},
		"a day or a weekday":                {"0 0 13 * fri", "2027-01-07T00:00Z", "2027-01-08T00:00Z 2027-01-13T00:00Z 2027-01-15T00:00Z"},
		"Sunday is 7 too":                   {"0 0 * * 7", "2027-01-01T00:00Z", "2027-01-03T00:00Z"},
		"the second Tuesday":                {"0 9 * * TUE#2", "2027-01-01T00:00Z", "2027-01-12T09:00Z 2027-02-09T09:00Z"},
		"an interval ignores the clocks":    {berlin + "@every 1h", "2027-10-31T01:10+02:00", "2027-10-31T02:00+02:00 2027-10-31T02:00+01:00 2027-10-31T03:00+01:00"},
	} {
		spec, due := mustParse(t, c.spec), at(t, c.after)
		for want := range strings.FieldsSeq(c.want) {
			if due = spec.Next(due); due.Format("2006-01-02T15:04Z07:00") != want {
				t.Errorf("%s: got %v, want %s", name, due, want)
			}
		}
	}
}

func TestSpecsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		" 0  6\t1 * MON\r\n":                "0 6 1 * mon",
		`"@Daily"`:                          "@daily",
		"@every 1m 30s":                     "@every 1m30s",
		"@EVERY 3600s":                      "@every 1h",
		"@every 70m":                        "@every 1h10m",
		"tz=america/new_york  @daily":       "CRON_TZ=America/New_York @daily",
		`CRON_TZ="Europe/Berlin" 0 0 L * *`: "CRON_TZ=Europe/Berlin 0 0 l * *",
		"CRON_TZ=utc @daily":                "@daily",
	} {
		if got := mustParse(t, typed).String(); got != want || mustParse(t, got).String() != want {
			t.Errorf("%q is read as %q, want %q", typed, got, want)
		}
	}
}

func TestWrongSpecs(t *testing.T) {
	for text, want := range map[string]string{
		"": "names no time", "CRON_TZ=Europe/Berlin": "names no time", "* * * *": "five fields", "0 0 0 * * *": "five fields",
		"60 * * * *": "above maximum", "*/0 * * * *": "positive", "@sometimes": "@daily", "0 0 * * funday": "funday",
		"0 0 30 2 *": "ever comes", "0 0 31 4,6 *": "ever comes", "@manual": "ever comes", ", * * * *": "ever comes",
		"@every": "whole seconds", "@every 0s": "whole seconds", "@every -1h": "whole seconds", "@every 1500ms": "whole seconds", "@every 7d": "168h",
		"CRON_TZ=Mars/Olympus @daily": "not a time zone", "CRON_TZ= @daily": "not a time zone", "TZ=local @daily": "not a time zone",
		strings.Repeat("1,", 300) + "1 * * * *": "up to 512",
	} {
		if _, err := ParseSpec(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

// The reference walks the clock minute by minute.
func TestDueTimesAgreeWithAWalkOfTheClock(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	changes := map[string][]string{
		"Europe/Berlin": {"2027-03-27T00:00Z", "2027-10-30T00:00Z"}, "America/Santiago": {"2023-04-01T00:00Z", "2023-09-02T00:00Z"},
		"Australia/Lord_Howe": {"2027-04-02T12:00Z", "2027-10-01T12:00Z"},
	}
	for _, zone := range []string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"} {
		for _, fields := range []string{"0 0 * * *", "*/20 * * * *", "15,45 1-2,23 * * *"} {
			spec := mustParse(t, "CRON_TZ="+zone+" "+fields)
			for _, day := range changes[zone] {
				var want []time.Time
				from := at(t, day)
				highest := from.Add(spec.offsetAt(from))
				for now := from; now.Sub(from) < 72*time.Hour; now = now.Add(time.Minute) {
					if reading := now.Add(spec.offsetAt(now)); reading.After(highest) {
						if !spec.calendar.Next(highest).After(reading) {
							want = append(want, now)
						}
						highest = reading
					}
				}
				for range 200 {
					after := from.Add(time.Duration(random.Int64N(int64(46 * time.Hour))))
					if got, i := spec.Next(after), slices.IndexFunc(want, after.Before); !got.Equal(want[i]) {
						t.Fatalf("%s after %v: got %v, want %v", spec, after, got, want[i])
					}
				}
			}
		}
	}
}

func TestWhichTimeIsSentNext(t *testing.T) {
	now := at(t, "2027-01-10T12:00Z").Add(30 * time.Second)
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	const day = 24 * time.Hour
	changed := func(from string) []change { return []change{{From: from, At: now}} }
	for name, c := range map[string]struct {
		state
		want time.Time
	}{
		"nothing is owed":                   {state{definition: definition{Spec: "@hourly"}, Through: now}, at(t, "2027-01-10T13:00Z")},
		"the latest after years":            {state{definition: definition{Spec: "@every 1s"}, Through: ago(3000 * day)}, now},
		"the oldest with catch-up":          {state{definition: definition{"@daily", true}, Through: ago(3 * day)}, at(t, "2027-01-08T00:00Z")},
		"a short delay skips nothing":       {state{definition: definition{Spec: "@every 1s"}, Through: ago(time.Minute)}, ago(59 * time.Second)},
		"a short downtime does":             {state{definition: definition{Spec: "@every 1s"}, Through: ago(time.Minute), Resumed: ago(time.Second)}, ago(time.Second)},
		"a new spec has no past":            {state{definition: definition{"@hourly", true}, Through: ago(3 * day), Changes: changed("@yearly")}, at(t, "2027-01-10T13:00Z")},
		"an old spec has no future":         {state{definition: definition{"@yearly", true}, Through: ago(3 * day), Changes: changed("@hourly")}, at(t, "2028-01-01T00:00Z")},
		"what both specs have is owed":      {state{definition: definition{"@hourly", true}, Through: ago(3 * day), Changes: changed("@daily")}, at(t, "2027-01-08T00:00Z")},
		"or the latest of that":             {state{definition: definition{Spec: "@hourly"}, Through: ago(3 * day), Changes: changed("@daily")}, at(t, "2027-01-10T00:00Z")},
		"specs that never meet owe nothing": {state{definition: definition{"0 * * * *", true}, Through: ago(30 * day), Changes: changed("30 * * * *")}, at(t, "2027-01-10T13:00Z")},
	} {
		times, err := c.timetable(ParseSpec)
		if err != nil {
			t.Fatal(err)
		}
		if got := c.pick(times, now, time.Time{}); !got.Equal(c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
