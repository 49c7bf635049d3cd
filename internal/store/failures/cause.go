package failures

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// CauseOf returns an id that is the same for messages that failed in the same way.
func CauseOf(service, messageType, handler, errorText string) string {
	return digest(envelope.Derive(service, messageType, handler, Pattern(errorText)))[:10]
}

var (
	// varying matches quoted text, mail addresses, the names of days and months beside
	// a number, and words with a digit in them.
	varying = regexp.MustCompile(`"[^"]*"|\B'[^']*'\B|[\pL\d._+-]+@[\pL\d.-]+|` +
		`\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? (?:\d+ )?)?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d+|` +
		`[\pL_-]*\d(?:[\pL\d_.,:-]*[\pL\d])?`)

	// announcesCode matches the end of the text before a code, and announcesOther that
	// before a code which is the customer's and not the error's.
	announcesCode  = regexp.MustCompile(`(?i)(?:\bhttps?(?:/[\d.]+)?|status|code|\berr(?:or|no)?|sqlstate|\breason|\bresponse|\bsmtp)"?[ :=#(\[]*$`)
	announcesOther = regexp.MustCompile(`(?i)(?:zip|post(?:al)?|promo|coupon|discount|voucher|product|tracking|bar|country|area)[ _]?code"?[ :=#(\[]*$`)
	code           = regexp.MustCompile(`^(?:-?\d{1,6}|[\dA-Z]{5}|[A-Z]{1,6}[-_]?\d{1,6}|0x[\da-fA-F]{1,8}|\d\.\d\.\d{1,3}|["'][A-Za-z_.]{1,60}["']|"\d{1,6}")$`)
	// vendorCode needs no announcing.
	vendorCode = regexp.MustCompile(`^(?:(?:ORA|PLS|TNS)-\d{5}|AADSTS\d+|E\d{3,5}|ERR[-_]?\d{1,5}|HTTP[-_]?\d{3})$`)

	// A number that could be an amount is a status if these stand around it.
	beforeStatus = regexp.MustCompile(`(?i)(?:^|: |\(|\b(?:got|returned|received|answered|responded|replied|with)(?: an?)? )$`)
	afterStatus  = regexp.MustCompile(`^(?:$|[):;,.]| \d\.\d\.\d| (?:from|for|on|after|while|error|response)\b)`)

	// The names in a JSON answer stay, or the code after one would have no meaning.
	fieldName   = regexp.MustCompile(`^"[A-Za-z_]{1,30}"$`)
	beforeField = regexp.MustCompile(`(?:\{ *|["\d}\]], *|,)$`)
)

// Pattern returns an error's first line without its ids, amounts and times. Status
// and error codes stay, since HTTP 401 and HTTP 503 need different cures.
func Pattern(errorText string) string {
	line, _, _ := strings.Cut(errorText, "\n")
	var pattern strings.Builder
	done := 0
	for _, at := range varying.FindAllStringIndex(line, -1) {
		const context = 40
		start, end := at[0], at[1]
		if !isCode(line[max(start-context, 0):start], line[start:end], line[end:]) {
			pattern.WriteString(line[done:start] + "…")
			done = end
		}
	}
	return pattern.String() + line[done:]
}

func isCode(before, word, after string) bool {
	if strings.HasPrefix(after, ":") && fieldName.MatchString(word) && beforeField.MatchString(before) {
		return true
	}
	if vendorCode.MatchString(word) || code.MatchString(word) && announcesCode.MatchString(before) && !announcesOther.MatchString(before) {
		return true
	}
	status, err := strconv.Atoi(word)
	if err != nil || status < 400 || status > 599 {
		return false
	}
	text := strings.ToLower(http.StatusText(status))
	return text != "" && strings.HasPrefix(strings.TrimLeft(strings.ToLower(after), " :("), text) ||
		beforeStatus.MatchString(before) && afterStatus.MatchString(after)
}
