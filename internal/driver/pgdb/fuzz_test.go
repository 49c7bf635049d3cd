package pgdb

import (
	"net/url"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// The fuzzer adds no parameter of its own, since pgx opens the files that some name.
func FuzzURL(f *testing.F) {
	f.Add("p@ss/w?rd#%", " Shop_1 ")
	f.Add("", `a"; DROP SCHEMA public; --`)
	f.Add(":5/", "pg_temp")
	f.Fuzz(func(t *testing.T, password, schema string) {
		password = "SECRET" + password
		rest := "@127.0.0.1/shop?sslmode=disable&schema=" + strings.ReplaceAll(url.QueryEscape(schema), "+", "%20")
		if strings.Contains(password, "=") || strings.Contains(schema, "SECRET") {
			t.Skip()
		}
		typed, _, err := parseURL("postgres://user:"+password+rest, drivers.Settings{})
		if err != nil && strings.Contains(err.Error(), "SECRET") || err == nil && strings.Contains(typed.ConnConfig.Host+typed.ConnConfig.Database, "SECRET") {
			t.Errorf("a password that is not escaped would show: %v", err)
		}
		config, name, err := parseURL("postgres://"+url.UserPassword("user", password).String()+rest, drivers.Settings{})
		if err != nil {
			return
		}
		// The name goes into statements between plain quotes.
		if config.ConnConfig.Password != password || config.ConnConfig.Host != "127.0.0.1" || quote(name) != `"`+name+`"` || strings.ContainsAny(name, "'$ ") {
			t.Errorf("it reads as the password %q, the host %q and the schema %q", config.ConnConfig.Password, config.ConnConfig.Host, name)
		}
	})
}
