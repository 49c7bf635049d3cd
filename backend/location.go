package backend

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

const modulePath = "github.com/sagabus/sagabus/"

var (
	schemePattern     = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]{0,20})://|^((?i)sqlite):`)
	serviceBusPattern = regexp.MustCompile(`(?i)(?:^|;)\s*Endpoint\s*=\s*sb://([A-Za-z0-9.:-]*)`)

	// wholeBackends and brokers map a scheme to the package that brings its drivers.
	wholeBackends = map[string]string{"postgres": "postgres", "postgresql": "postgres", "redis": "redis", "rediss": "redis"}
	brokers       = map[string]string{"amqp": "rabbitmq", "amqps": "rabbitmq", "sb": "servicebus"}
	roleNames     = map[string]string{"persistence": "a store", "claimcheck": "a blob store"}
)

const knownForms = "use sqlite:PATH, postgres://HOST/DATABASE, an Azure Storage or Service Bus connection string, azure://ACCOUNT, sb://NAMESPACE, redis://HOST or amqp://HOST"

// location is a URL or a connection string. Only String is safe to show.
type location struct{ scheme, url string }

func parse(text string) (location, error) {
	text = strings.TrimSpace(text)
	if len(text) >= 2 && text[0] == text[len(text)-1] && strings.ContainsAny(text[:1], `"'`) {
		text = strings.TrimSpace(text[1 : len(text)-1])
	}
	switch match := schemePattern.FindStringSubmatch(text); {
	case match != nil:
		scheme := strings.ToLower(match[1] + match[2])
		return location{scheme: scheme, url: scheme + text[len(scheme):]}, nil
	case serviceBusPattern.MatchString(text):
		return location{scheme: "sb", url: text}, nil
	case isAzureConnectionString(text):
		return location{scheme: "azure", url: text}, nil
	}
	return location{}, errors.New("the back end's setting is neither a URL nor a connection string: " + knownForms)
}

// String describes the location without its secrets.
func (l location) String() string {
	if l.scheme == "azure" {
		return describeAzure(l.url)
	}
	if l.scheme == "sqlite" {
		return describeSQLite(l.url)
	}
	if match := serviceBusPattern.FindStringSubmatch(l.url); match != nil && !schemePattern.MatchString(l.url) {
		return "sb://" + match[1]
	}
	// An unescaped password can end up in any part before the last "@".
	_, rest, _ := strings.Cut(l.url, "://")
	if u, err := url.Parse(l.url); err == nil && (u.User != nil || !strings.Contains(rest, "@")) && strings.Count(rest, "@") <= 1 {
		return l.scheme + "://" + u.Host
	}
	return l.scheme + "://…"
}

func (l location) importPath(role string) string {
	if name := wholeBackends[l.scheme]; name != "" {
		return modulePath + "backend/" + name
	}
	if name := brokers[l.scheme]; name != "" && role == "transport" {
		return modulePath + "transport/" + name
	}
	return ""
}

func (l location) missingDriver(role string) error {
	if l.scheme == "azure" || l.scheme == "sqlite" {
		return fmt.Errorf("this program was built with the tag sagabus_no%s, which leaves out the driver for %s: build it without the tag, or name another back end, as in SAGABUS_URL", l.scheme, l)
	}
	if path := l.importPath(role); path != "" {
		return fmt.Errorf("the driver for %s is not linked into this program; add: import _ %q", l, path)
	}
	if role != "transport" {
		return fmt.Errorf("%s:// cannot serve as %s: use sqlite:PATH, postgres://HOST/DATABASE, Azure Storage or redis://HOST", l.scheme, roleNames[role])
	}
	return fmt.Errorf("no driver knows the scheme %q: %s", l.scheme, knownForms)
}

// addressOf is the server of a URL that has been opened, and its virtual host if it has one.
func addressOf(text string) string {
	l, _ := parse(text)
	if u, err := url.Parse(l.url); err == nil && strings.HasPrefix(l.scheme, "amqp") && !strings.Contains(u.Path, "@") {
		return strings.ToLower(u.Hostname()) + ":" + u.Port() + "/" + strings.Trim(u.Path, "/")
	}
	return l.String()
}
