package azureguard

import (
	"encoding/xml"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const week = 7 * 24 * 60 * 60

var queueOrContainerName = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)

// checkLimits returns why Azure would refuse a request, or nil.
func checkLimits(r Request) error {
	if r.service == tableService {
		return checkTable(r)
	}
	if n := len(r.Resource); n > 0 && (n < 3 || n > 63 || !queueOrContainerName.MatchString(r.Resource)) {
		return errors.New("the name is not 3 to 63 lower-case letters, digits and single inner hyphens")
	}
	switch r.Kind {
	case Send, Update:
		var message struct{ MessageText string }
		if err := xml.Unmarshal(r.Body, &message); err != nil && len(r.Body) > 0 {
			return err
		}
		if n := len(message.MessageText); n > 64<<10 {
			return fmt.Errorf("a message of %d bytes", n)
		}
		return r.checkRange("visibilitytimeout", 0, week)
	case Receive, Peek:
		return errors.Join(r.checkRange("numofmessages", 1, 32), r.checkRange("visibilitytimeout", 1, week))
	case BlobPut, BlobGet, BlobDelete:
		name := strings.TrimPrefix(r.Path, r.Resource+"/")
		if utf8.RuneCountInString(name) > 1024 || strings.Count(name, "/") >= 254 {
			return errors.New("a blob name of over 1,024 characters or 254 segments")
		}
	}
	return nil
}

func (r Request) checkRange(parameter string, least, most int) error {
	text := r.query(parameter)
	if n, err := strconv.Atoi(text); text != "" && (err != nil || n < least || n > most) {
		return fmt.Errorf("%s=%s is outside %d to %d", parameter, text, least, most)
	}
	return nil
}
