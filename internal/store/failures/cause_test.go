package failures

import "testing"

func TestCodesTellCausesApart(t *testing.T) {
	for _, pair := range [][2]string{
		{"charging order 17: HTTP 401", "charging order 17: HTTP 503"},
		{"HTTP/1.1 401", "HTTP/1.1 503"},
		{"unexpected status code: 429", "unexpected status code: 500"},
		{"StatusCode=403 for 12", "StatusCode=404 for 12"},
		{"the gateway returned 502", "the gateway returned 504"},
		{"the gateway: 401", "the gateway: 503"},
		{"ERROR: failed (SQLSTATE 23505)", "ERROR: failed (SQLSTATE 40P01)"},
		{"Error 1062 (23000)", "Error 1213 (23000)"},
		{"ORA-00942", "ORA-01017"},
		{"exit status 1", "exit status 137"},
		{"550 5.1.1 rejected", "421 4.7.0 rejected"},
		{`{"id":"a","code":"card_declined"}`, `{"id":"a","code":"expired_card"}`},
		{"declined with code 51", "declined with code 05"},
	} {
		if Pattern(pair[0]) == Pattern(pair[1]) {
			t.Errorf("%q and %q are both %q", pair[0], pair[1], Pattern(pair[0]))
		}
	}
}

func TestIDsAmountsAndTimesDoNot(t *testing.T) {
	for _, pair := range [][2]string{
		{"charging order 401: HTTP 503", "charging order 502: HTTP 503"},
		{"order ORD-12345 is unknown", "order ORD-9 is unknown"},
		{"cannot charge 1,200.50 EUR", "cannot charge 12 EUR"},
		{"declined: 500 cents is too much", "declined: 404 cents is too much"},
		{"late at 2026-01-02T03:04:05Z after 1.5s", "late at 2027-11-12T13:14:15Z after 200ms"},
		{"closed on Mon, 02 Jan 2006 15:04:05", "closed on Tue, 13 Feb 2007 11:00:00"},
		{"dial tcp 10.0.0.1:443: refused", "dial tcp 10.0.0.27:8443: refused"},
		{`Post "https://a.test/x": EOF`, `Post "https://a.test/y": EOF`},
		{"ann@a.test has bounced", "bob@b.test has bounced"},
		{`sending to "oslo": EOF`, `sending to "rome": EOF`},
		{"no user 'ann'", "no user 'bob'"},
		{"unknown zip code 90210", "unknown zip code 10115"},
		{"error: 0199a3c2-7f10-7000-8000-4be1c0ffee00 is gone", "error: a199a3c2-7f10-7000-8000-4be1c0ffee11 is gone"},
		{"panic: no\ngoroutine 1", "panic: no\nanother stack"},
	} {
		if a, b := Pattern(pair[0]), Pattern(pair[1]); a != b {
			t.Errorf("%q and %q differ", a, b)
		}
	}
}
