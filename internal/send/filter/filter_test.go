package filter

import (
	"errors"
	"maps"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

var order = Message{
	System: map[string]string{MessageID: "m1", Label: "shop.Order", To: ""},
	Headers: map[string]string{
		"Color": "red", "n": "10", "nine": "9", "padded": "010", "price": " 19.99 ", "big": "9007199254740993",
		"vip": "True", "X-Tenant-Id": "it's", "a]b": "x", "rate": "50%", "größe": "groß", "field": "color",
		"huge": "1e999999999", "hex": "0x10", "empty": "", "set": "1", "sys.label": "mine",
	},
}

var conditions = map[string][]string{
	"true": {
		"TRUE", "1=1", "\uFEFF true ;\r\n", "color = 'red'", "USER.COLOR <> 'Red'", `"Color" != 'blue'`, "color > 'blue'",
		"sys.Label = 'shop.Order'", "sys.subject = sys.label", "sys.to = ''", "[sys.label] = 'mine'", "set = 1",
		"[x-tenant-id] = 'it''s'", "[a]]b] = 'x'", "GRÖẞE LIKE 'gro_'", "vip = TRUE", "(n > 1) = vip",
		"n > 9", "n < '9'", "n >= 10.0", "n <= 1e1", "padded = 10", "padded <> n", "n > nine", "n + nine = 19", "n-nine = 1",
		"price * 100 = 1999", ".1 + .2 = .3", "big > 9007199254740992", "big + 1 = 9007199254740994",
		"1 + 2 * 3 = 7", "(1 + 2) * 3 = 9", "10 - 2 - 3 = 5", "7 / 2 = 3", "-7 / 2 = -3", "7 / 2.0 = 3.5", "-7 % 3 = -1",
		"7.5 % 2 = 1.5", "- -n = +10", "color + '!' = 'red!'", "n + '1' = '101'",
		"color IN ('blue', 'red')", "n IN (missing, 5 + 5)", "color NOT IN ('blue')",
		"color LIKE 'r%'", "color LIKE '%'", "empty LIKE '%%'", "color NOT LIKE 'R%'", "color LIKE color + '%'",
		"rate LIKE '50!%' ESCAPE '!'", "rate LIKE '__%%' ESCAPE '%'",
		"missing IS NULL", "empty IS NOT NULL", "sys.replyto IS NULL", "EXISTS(color)", "NOT EXISTS (user.missing)",
		"missing = 1 OR TRUE", "TRUE OR TRUE AND FALSE", "NOT 1 = 2", "NOT (missing = 1 AND FALSE)",
		"p('color') = 'red'", "property(field) = 'red'", "p('sys.MessageId') = 'm1'", "p('user.n') = 10", "newid() <> newid()",
	},
	"false": {
		"FALSE", "1=0", "color = 'RED'", "color = 'red '", "big = 9007199254740992", "padded = '10'", "vip = FALSE",
		"color LIKE 'r_'", "color LIKE 'r.d'", "n LIKE '1!%' ESCAPE '!'", "color IN ('a', 'b')", "empty IS NULL",
		"EXISTS(sys.sessionid)", "missing = 1 AND FALSE", "NOT TRUE AND FALSE",
	},
	"unknown": {
		"missing = 1", "missing <> 'a'", "missing = missing", "color = NULL", "NULL = NULL", "sys.replyto = ''",
		"color > 1", "empty = 0", "hex = 16", "huge > 1", "color = TRUE", "TRUE > FALSE", "1 = TRUE",
		"1 / 0 = 1", "1 % 0.0 = 1", "1e999 * 1e999 > 0", "missing + 1 = 1", "-color = 1",
		"missing IN (1)", "n NOT IN (1, missing)", "missing LIKE '%'", "color LIKE missing", "color LIKE '%' ESCAPE missing",
		"missing = 1 AND TRUE", "missing = 1 OR FALSE", "p(missing) = 1",
	},
}

func matches(t *testing.T, sql string, m Message) bool {
	t.Helper()
	f, err := Parse(sql)
	if err != nil {
		t.Fatalf("Parse(%q): %v", sql, err)
	}
	return f.Matches(m)
}

func TestLogicHasThreeValues(t *testing.T) {
	for want, filters := range conditions {
		for _, sql := range filters {
			opposite := "NOT (" + strings.ReplaceAll(sql, ";", "") + ")"
			if is, isNot := matches(t, sql, order), matches(t, opposite, order); is != (want == "true") || isNot != (want == "false") {
				t.Errorf("%s matches: %t, its opposite: %t; want it %s", sql, is, isNot, want)
			}
		}
	}
}

func TestErrorsGiveThePositionAndTheCause(t *testing.T) {
	for sql, want := range map[string]string{
		"":                          "position 1: expected a value",
		"color":                     "position 1: expected a condition",
		"a = 1 AND b":               "position 11: expected a condition",
		"größe = ":                  "position 9: expected a value",
		"a == 1":                    "position 4: expected a value",
		"a = 'x":                    "position 5: the closing ' is missing",
		"[a]] = 1":                  "position 1: the closing ] is missing",
		"a = ‘x’":                   "position 5: unexpected '‘'; put text in straight",
		"(a = 1":                    "position 7: expected )",
		"a = 1 b":                   "position 7: expected an operator",
		"a < b < c":                 "position 7: expected an operator",
		"sys.colour = 1":            `position 1: there is no system property "colour"`,
		"p('sys.x') = 1":            "position 3: there is no system property",
		"a.b = 1":                   "position 1: the scope is sys or user",
		"len(a) = 1":                "position 1: there is no function",
		"a IN ()":                   "position 7: expected a value",
		"a NOT NULL":                "position 7: expected IN or LIKE",
		"a IS 1":                    "position 6: expected NULL",
		"EXISTS(1)":                 "position 8: EXISTS takes",
		"a LIKE 'x' ESCAPE 'ab'":    "position 19: the escape",
		"a LIKE 'x!' ESCAPE '!'":    "position 20: the escape",
		"X-Tenant-Id = 'a'":         "position 1: a minus sign subtracts",
		"X-Tenant IS NULL":          "position 1: a minus sign subtracts",
		strings.Repeat("9", 200):    "position 1: the number is longer",
		strings.Repeat("(", 100):    "position 34: nested more than 32",
		strings.Repeat("-", 100):    "nested more than 32",
		strings.Repeat("NOT ", 100): "nested more than 32",
		strings.Repeat(" ", 8193):   "longer than 8192 bytes",
	} {
		if _, err := Parse(sql); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %v, want %q", sql, err, want)
		}
	}
	for sql, want := range map[string]string{
		"":                    "position 1: expected SET or REMOVE",
		"SET sys.Label = 'x'": "position 5: an action changes headers only",
		"REMOVE sys.to":       "position 8: an action changes headers only",
		"SET a":               "position 6: expected =",
		"SET [] = 1":          "position 5: the name is empty",
		"SET X-Id = 1":        "position 5: a minus sign subtracts",
		"SET a = 1, b = 2":    "position 10: expected SET or REMOVE",
	} {
		if _, err := ParseAction(sql); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseAction(%q) = %v, want %q", sql, err, want)
		}
	}
}

func TestRulesAtTheLimitsWork(t *testing.T) {
	deep := strings.Repeat("(", MaxDepth) + "1=1" + strings.Repeat(")", MaxDepth)
	long := strings.Repeat("0+", MaxLength/2-2) + "1 =1"
	if !matches(t, deep, order) || !matches(t, long, order) {
		t.Error("a true filter did not match")
	}
}

func apply(t *testing.T, sql string, m Message) map[string]string {
	t.Helper()
	a, err := ParseAction(sql)
	if err != nil {
		t.Fatalf("ParseAction(%q): %v", sql, err)
	}
	return a.Apply(m)
}

func TestActionsChangeACopyOfTheHeaders(t *testing.T) {
	type headers = map[string]string
	for sql, want := range map[string]headers{
		"SET n = n + 1":                                        {"N": "11"},
		"set user.a = 'x' remove n;":                           {"a": "x"},
		"SET a = n / 4.0; SET b = a * 2":                       {"N": "10", "a": "2.5", "b": "5"},
		"SET n = n / 3.0":                                      {"N": "3.3333333333333333"},
		"SET n = 9007199254740993":                             {"N": "9007199254740993"},
		"SET n = n > 1":                                        {"N": "true"},
		"SET [X-Type] = 'is ' + sys.subject":                   {"N": "10", "X-Type": "is shop.Order"},
		"SET n = missing; REMOVE other":                        {},
		"SET n = NULL":                                         {},
		"SET n = 'xx'" + strings.Repeat(";SET n = n + n", 100): {},
	} {
		m := Message{System: order.System, Headers: headers{"N": "10"}}
		if got := apply(t, sql, m); !maps.Equal(got, want) {
			t.Errorf("%.60s gave %v, want %v", sql, got, want)
		}
		if !maps.Equal(m.Headers, headers{"N": "10"}) {
			t.Errorf("%.60s changed its input to %v", sql, m.Headers)
		}
	}
}

func TestNewIDIsStableForOneMessage(t *testing.T) {
	id := func(m Message) string { return apply(t, "SET id = newid()", m)["id"] }
	if first, again, other := id(order), id(order), id(Message{}); first != again || first == other {
		t.Errorf("ids %s, %s and %s: want only the first two equal", first, again, other)
	}
}

func TestNamesThatDifferInCaseResolveTheSameWayEachTime(t *testing.T) {
	m := Message{Headers: map[string]string{"AB": "1", "Ab": "2", "ab": "3"}}
	for range 50 {
		if !matches(t, "aB = 1 AND ab = 3", m) {
			t.Fatal("want the exact spelling, or else the first in byte order")
		}
	}
}

func TestLikeAgreesWithRegularExpressions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(alphabet ...string) (s string) {
		for range random.IntN(8) {
			s += alphabet[random.IntN(len(alphabet))]
		}
		return s
	}
	for range 3000 {
		subject, pattern := draw("a", "é"), draw("a", "é", "%", "_")
		want := regexp.MustCompile("^" + strings.NewReplacer("%", ".*", "_", ".").Replace(pattern) + "$").MatchString(subject)
		if got := matches(t, "'"+subject+"' LIKE '"+pattern+"'", Message{}); got != want {
			t.Fatalf("%q LIKE %q = %t", subject, pattern, got)
		}
	}
}

func TestLikeEndsOnAPatternThatDefeatsBacktracking(t *testing.T) {
	m := Message{Headers: map[string]string{"s": strings.Repeat("a", 32<<10)}}
	if matches(t, "s LIKE '"+strings.Repeat("%a", 1000)+"b'", m) {
		t.Error("matched text without a b")
	}
}

func FuzzRules(f *testing.F) {
	for _, filters := range conditions {
		for _, sql := range filters {
			f.Add(sql, "10")
		}
	}
	f.Add("SET a = n * 2; REMOVE color", "x' OR 1=1 OR 'x")
	f.Add("a] = 'x' OR [b]]", "\xff\x00''")
	f.Add("", "")
	f.Fuzz(func(t *testing.T, sql, text string) {
		m := Message{System: map[string]string{Label: text}, Headers: map[string]string{"n": text, sql: text}}
		before := maps.Clone(m.Headers)
		filter, filterErr := Parse(sql)
		if filterErr == nil {
			filter.Matches(m)
		}
		action, actionErr := ParseAction(sql)
		if actionErr == nil && !maps.Equal(action.Apply(m), action.Apply(m)) || !maps.Equal(m.Headers, before) {
			t.Error("the action is not pure")
		}
		for _, err := range []error{filterErr, actionErr} {
			if syntax, ok := errors.AsType[*syntaxError](err); err != nil && (!ok || syntax.position > utf8.RuneCountInString(sql)+3) {
				t.Errorf("no position inside the text: %v", err)
			}
		}
		if len(sql)+len(text) < MaxLength/4 {
			if !matches(t, Equals(sql, text)+" AND "+SystemEquals("Subject", text), m) ||
				matches(t, Equals(sql, text+"0")+" OR "+SystemEquals(Label, text+"0"), m) {
				t.Errorf("%s is not an exact comparison", Equals(sql, text))
			}
		}
	})
}
