package userdb

import (
	"errors"
	"regexp"
	"strings"
)

// The drivers are not linked, so their errors are known by a method or by their text.
// Text also survives a handler that wraps an error with %v.
var (
	statePattern    = regexp.MustCompile(`\(SQLSTATE (\w{5})\)|Error \d+ \((\w{5})\):`)
	conflictPattern = regexp.MustCompile(`Error (1205|1213|1020)\b|database (table )?is locked|SQLITE_BUSY`)
)

// stateOf returns the SQLSTATE with which a server answered, or "".
func stateOf(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	if match := statePattern.FindStringSubmatch(err.Error()); match != nil {
		return match[1] + match[2]
	}
	return ""
}

// IsConflict reports whether a transaction lost to another one, and may simply be
// run again: a deadlock, a serialisation failure, or a lock that was held too long.
func IsConflict(err error) bool {
	if err == nil {
		return false
	}
	state := stateOf(err)
	return state == "40001" || state == "40P01" || conflictPattern.MatchString(err.Error())
}

// IsRejection reports whether the server turned a transaction down for what it holds,
// such as a broken constraint or an earlier statement that failed.
func IsRejection(err error) bool {
	if err == nil || IsConflict(err) {
		return false
	}
	if state := stateOf(err); state != "" {
		return !IsUnavailable(err) && state != "HY000" && state != "70100" // MySQL's for any trouble, and for a killed connection
	}
	return strings.Contains(err.Error(), "constraint failed")
}

// IsUnavailable reports whether a server said that it cannot work now: it is stopping,
// out of room, or has become a read-only standby.
func IsUnavailable(err error) bool {
	state := stateOf(err)
	return strings.HasPrefix(state, "08") || strings.HasPrefix(state, "53") || strings.HasPrefix(state, "57P") ||
		strings.HasPrefix(state, "58") || state == "25006"
}

// IsClosed reports whether the user has closed the pool.
func IsClosed(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "sql: database is closed") || strings.Contains(err.Error(), "closed pool"))
}
