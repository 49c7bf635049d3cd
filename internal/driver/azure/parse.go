package azure

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Every storage emulator has this account, with this published key.
const (
	DevelopmentAccount = "devstoreaccount1"
	DevelopmentKey     = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)

const urlScheme = "azure://"

// service is spelled as in the key that names its endpoint.
type service string

const (
	queueService service = "Queue"
	tableService service = "Table"
	blobService  service = "Blob"
)

var (
	services         = []service{queueService, tableService, blobService}
	developmentPorts = map[service]string{blobService: "10000", queueService: "10001", tableService: "10002"}

	urlKeys        = []string{"QueueEndpoint", "TableEndpoint", "BlobEndpoint", "EndpointSuffix"}
	unusedKeys     = []string{"FileEndpoint", "QueueSecondaryEndpoint", "TableSecondaryEndpoint", "BlobSecondaryEndpoint", "FileSecondaryEndpoint"}
	connectionKeys = slices.Concat([]string{
		"AccountName", "AccountKey", "SharedAccessSignature", "DefaultEndpointsProtocol",
		"UseDevelopmentStorage", "DevelopmentStorageProxyUri",
	}, urlKeys, unusedKeys)

	accountName = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
	domainName  = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)*$`)
	// Anything else in a key's place may be a piece of a secret.
	printableKey = regexp.MustCompile(`^[A-Za-z _-]{1,30}$`)
)

// address is where an account is and how to sign in: with key, with sas, or
// with Entra if both are empty.
type address struct {
	account   string
	key, sas  string
	endpoints map[service]string
}

// fields holds the values of a connection string under their keys' usual spelling.
type fields map[string]string

// IsConnectionString reports whether s is meant as a storage connection string,
// even a faulty one. URLs and Service Bus connection strings are not.
func IsConnectionString(s string) bool {
	found := false
	for i, part := range split(s) {
		key, _, hasValue := strings.Cut(part, "=")
		if i == 0 && strings.Contains(key, ":") || strings.EqualFold(trim(key), "Endpoint") {
			return false
		}
		found = found || hasValue && spell(key, connectionKeys) != ""
	}
	return found
}

// Describe names the account of a connection string or azure:// URL for a log.
// The result holds no secret, whatever s is.
func Describe(s string) string {
	a, err := parse(s)
	if err != nil {
		return "Azure Storage (invalid setting)"
	}
	text := "Azure Storage"
	if a.account != "" {
		text += " account " + a.account
	}
	for _, svc := range services {
		if endpoint, ok := a.endpoints[svc]; ok {
			text += " at " + host(endpoint)
			break
		}
	}
	switch {
	case a.key != "":
		return text + " (account key)"
	case a.sas != "":
		return text + " (SAS)"
	}
	return text + " (Entra)"
}

func host(endpoint string) string {
	_, rest, _ := strings.Cut(endpoint, "://")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

func parse(s string) (a address, err error) {
	s = trim(s)
	if len(s) >= len(urlScheme) && strings.EqualFold(s[:len(urlScheme)], urlScheme) {
		if a, err = parseURL(s[len(urlScheme):]); err != nil {
			return a, fmt.Errorf("invalid azure:// URL: %w", err)
		}
		return a, nil
	}
	if a, err = parseConnectionString(s); err != nil {
		return a, fmt.Errorf("invalid Azure Storage connection string: %w", err)
	}
	return a, nil
}

func parseURL(rest string) (address, error) {
	name, query, _ := strings.Cut(rest, "?")
	a := address{account: strings.ToLower(strings.TrimSuffix(name, "/"))}
	if !accountName.MatchString(a.account) {
		return a, errors.New("write azure://ACCOUNT with only the account's name, 3 to 24 letters and digits")
	}
	var parts []string
	for part := range strings.SplitSeq(query, "&") {
		decoded, err := url.PathUnescape(part)
		if err != nil {
			return a, errors.New("its query has a faulty % escape")
		}
		if decoded != "" {
			parts = append(parts, decoded)
		}
	}
	f, err := readFields(parts, urlKeys)
	if err != nil {
		return a, err
	}
	if err := a.locate(f); err != nil {
		return a, err
	}
	for svc, endpoint := range a.endpoints {
		if !strings.HasPrefix(endpoint, "https://") {
			return a, fmt.Errorf("%sEndpoint must start with https://, as tokens are sent only over TLS", svc)
		}
	}
	return a, nil
}

func parseConnectionString(s string) (address, error) {
	f, err := readFields(split(s), connectionKeys)
	if err != nil {
		return address{}, err
	}
	if err := f.expandDevelopmentStorage(); err != nil {
		return address{}, err
	}
	a := address{account: strings.ToLower(f["AccountName"]), key: f["AccountKey"]}
	// A bare + in a signature would reach the server as a space.
	a.sas = strings.ReplaceAll(strings.TrimPrefix(f["SharedAccessSignature"], "?"), "+", "%2B")
	if err := a.checkCredentials(); err != nil {
		return a, err
	}
	return a, a.locate(f)
}

func (a *address) checkCredentials() error {
	_, keyErr := base64.StdEncoding.DecodeString(a.key)
	sas, sasErr := url.ParseQuery(a.sas)
	switch {
	case a.account != "" && !accountName.MatchString(a.account):
		return errors.New("AccountName must be 3 to 24 letters and digits; is a semicolon missing after it?")
	case a.key == "" && a.sas == "":
		return errors.New("it has no AccountKey or SharedAccessSignature; to sign in with Entra, use azure://ACCOUNT")
	case a.key != "" && a.sas != "":
		return errors.New("it has both AccountKey and SharedAccessSignature; keep one")
	case a.key != "" && a.account == "":
		return errors.New("AccountKey needs an AccountName")
	case keyErr != nil:
		return errors.New("AccountKey is not base64; copy the whole key again")
	case a.sas != "" && (sasErr != nil || sas.Get("sig") == "" || strings.ContainsAny(a.sas, " \t#?")):
		return errors.New("SharedAccessSignature must be a token like sv=...&sig=...; copy the whole token again")
	}
	return nil
}

// locate derives endpoints only where none is named, so that a forgotten one
// never turns into the public cloud.
func (a *address) locate(f fields) error {
	a.endpoints = map[service]string{}
	for _, svc := range services {
		key := string(svc) + "Endpoint"
		if f[key] == "" {
			continue
		}
		u, err := parseEndpoint(key, f[key])
		if err != nil {
			return err
		}
		a.endpoints[svc] = strings.TrimRight(u.String(), "/")
	}
	if len(a.endpoints) > 0 || slices.ContainsFunc(unusedKeys, func(key string) bool { return f[key] != "" }) {
		return nil
	}
	protocol := f.lower("DefaultEndpointsProtocol", "https")
	suffix := strings.TrimPrefix(f.lower("EndpointSuffix", "core.windows.net"), ".")
	switch {
	case a.account == "":
		return errors.New("add AccountName, or QueueEndpoint, TableEndpoint and BlobEndpoint")
	case a.account == DevelopmentAccount:
		return errors.New("the emulator's account needs its endpoints; or use UseDevelopmentStorage=true")
	case protocol != "https" && protocol != "http":
		return errors.New("DefaultEndpointsProtocol must be https or http")
	case !domainName.MatchString(suffix):
		return errors.New("EndpointSuffix must be a domain such as core.windows.net")
	}
	for _, svc := range services {
		a.endpoints[svc] = fmt.Sprintf("%s://%s.%s.%s", protocol, a.account, strings.ToLower(string(svc)), suffix)
	}
	return nil
}

func parseEndpoint(key, value string) (*url.URL, error) {
	u, err := url.Parse(value)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, fmt.Errorf("%s must be an http:// or https:// URL", key)
	case u.User != nil || strings.ContainsAny(value, "?#= "):
		return nil, fmt.Errorf("%s must be only a host and a path; is a semicolon missing? A token goes in SharedAccessSignature", key)
	}
	u.Host = strings.ToLower(u.Host)
	return u, nil
}

func (f fields) expandDevelopmentStorage() error {
	switch f.lower("UseDevelopmentStorage", "false") {
	case "true":
	case "false":
		if f["DevelopmentStorageProxyUri"] != "" {
			return errors.New("DevelopmentStorageProxyUri needs UseDevelopmentStorage=true")
		}
		return nil
	default:
		return errors.New("UseDevelopmentStorage must be true or false")
	}
	for _, key := range []string{"AccountName", "AccountKey", "SharedAccessSignature", "EndpointSuffix"} {
		if f[key] != "" {
			return fmt.Errorf("it has both UseDevelopmentStorage=true and %s; keep one", key)
		}
	}
	emulator, err := parseEndpoint("DevelopmentStorageProxyUri", f.lower("DevelopmentStorageProxyUri", "http://127.0.0.1"))
	if err != nil {
		return err
	}
	if emulator.Port() != "" {
		return errors.New("DevelopmentStorageProxyUri takes no port; for other ports set QueueEndpoint, TableEndpoint and BlobEndpoint")
	}
	f["AccountName"], f["AccountKey"] = DevelopmentAccount, DevelopmentKey
	for svc, port := range developmentPorts {
		if key := string(svc) + "Endpoint"; f[key] == "" {
			f[key] = emulator.Scheme + "://" + net.JoinHostPort(emulator.Hostname(), port) + "/" + DevelopmentAccount
		}
	}
	return nil
}

func (f fields) lower(key, fallback string) string {
	if f[key] == "" {
		return fallback
	}
	return strings.ToLower(f[key])
}

func readFields(parts, allowed []string) (fields, error) {
	f := fields{}
	for i, part := range parts {
		written, value, _ := strings.Cut(part, "=")
		key, value := spell(written, allowed), trim(value)
		switch {
		case key == "":
			what := fmt.Sprintf("part %d is not Key=value with a known key", i+1)
			if printableKey.MatchString(written) && strings.Trim(value, "=") != "" {
				what = fmt.Sprintf("the key %q is unknown", trim(written))
			}
			usual := slices.DeleteFunc(slices.Clone(allowed), func(k string) bool { return slices.Contains(unusedKeys, k) })
			return nil, fmt.Errorf("%s; use %s", what, strings.Join(usual, ", "))
		case value == "":
			return nil, fmt.Errorf("%s has no value", key)
		case f[key] != "" && f[key] != value:
			return nil, fmt.Errorf("%s is given twice; keep one", key)
		}
		f[key] = value
	}
	return f, nil
}

func split(s string) []string {
	s = strings.ReplaceAll(s, "&amp;", "&") // a token copied from an XML file
	var parts []string
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ';' || r == '\n' || r == '\r' }) {
		if part = trim(part); part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

// spell returns the usual spelling of a key, or "" if it is not among keys.
func spell(written string, keys []string) string {
	for _, key := range keys {
		if strings.EqualFold(key, trim(written)) {
			return key
		}
	}
	return ""
}

func trim(s string) string { return strings.Trim(s, " \t\r\n\"'`“”‘’\u00a0\ufeff") }
