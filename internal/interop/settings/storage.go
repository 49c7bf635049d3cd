package settings

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// HostStorage names the storage connection of Functions and WebJobs.
const HostStorage = "AzureWebJobsStorage"

// DefaultFile is the back end when nothing names one.
const DefaultFile = ".sagabus/bus.db"

// Connection is where a back end is. Its Value is empty if nothing says.
type Connection struct {
	Setting
	// Credential is set where the settings name an identity.
	Credential drivers.Credential
}

// Backend returns the connection that a program uses by default.
func (s *Settings) Backend() (Connection, error) {
	return s.Connection("SAGABUS_URL", HostStorage, "AZURE_STORAGE_CONNECTION_STRING")
}

// Connection returns the first of the named connections in the strongest source
// that has any. One is a string, or a group such as NAME__accountName.
func (s *Settings) Connection(names ...string) (Connection, error) {
	for _, l := range s.layers {
		for _, name := range names {
			if found := l.get(name, "ConnectionStrings:"+name); found.Value != "" {
				return Connection{Setting: found}, nil
			}
			for key := range l {
				if strings.HasPrefix(key, fold(name)+":") {
					return s.identity(name)
				}
			}
		}
	}
	return Connection{}, nil
}

var services = []string{"Queue", "Table", "Blob"}

// identity turns a group of settings into an azure:// URL and a credential.
func (s *Settings) identity(name string) (c Connection, err error) {
	part := func(key string) string { return strings.Trim(s.Get(name+":"+key).Value, " \t\r\n\"'") }
	account, domain := part("accountName"), ""
	endpoints := map[string]string{}
	for _, service := range services {
		endpoints[service] = part(service + "ServiceUri")
		u, err := url.Parse(strings.ToLower(endpoints[service]))
		if err != nil {
			continue // opening the account says what is wrong with it
		}
		if owner, rest, isAzure := strings.Cut(u.Host, "."+strings.ToLower(service)+"."); isAzure && (account == "" || strings.EqualFold(account, owner)) {
			account, domain = owner, rest
		}
	}
	if account == "" {
		return c, fmt.Errorf("the %s__ settings name no account: add %[1]s__accountName", name)
	}
	var query []string
	for _, service := range services {
		// Apps often name only the services that the host needs.
		if endpoints[service] == "" && domain != "" {
			endpoints[service] = "https://" + account + "." + strings.ToLower(service) + "." + domain
		}
		if endpoints[service] != "" {
			query = append(query, service+"Endpoint="+url.PathEscape(endpoints[service]))
		}
	}
	c.Value, c.Origin = "azure://"+account+"?"+strings.Join(query, "&"), name+"__*"
	if c.Credential, err = credential(part); err != nil {
		return c, fmt.Errorf("the identity in the %s__ settings: %w", name, err)
	}
	return c, nil
}
