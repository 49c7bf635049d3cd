package pgdb

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// Schemes are the URL schemes of PostgreSQL.
var Schemes = []string{"postgres", "postgresql"}

const (
	defaultSchema         = "sagabus"
	defaultPoolSize       = 10
	defaultConnectTimeout = 10 * time.Second
)

var (
	schemaPattern = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)
	// strayAt matches a URL in which a part of the password would pass for the host
	// or the database, and so show in errors.
	strayAt = regexp.MustCompile(`^[a-z]+://[^/?@]*[/?@][^@]*@`)
)

func schemaName(name string) (string, error) {
	folded := cmp.Or(strings.ToLower(strings.TrimSpace(name)), defaultSchema)
	if !schemaPattern.MatchString(folded) || strings.HasPrefix(folded, "pg_") {
		return "", fmt.Errorf("%.80q is not a schema name: use up to 63 letters, digits and underscores, starting with neither a digit nor pg_", name)
	}
	return folded, nil
}

// SchemaOf returns the name of the schema that a URL asks for.
func SchemaOf(url string) (string, error) {
	_, schema, err := parseURL(url, drivers.Settings{})
	return schema, err
}

// parseURL leaves the URL and the PG* variables to pgx, takes the parameter
// "schema", and fills in what they leave open.
func parseURL(url string, s drivers.Settings) (_ *pgxpool.Config, schema string, err error) {
	if strayAt.MatchString(url) {
		return nil, "", errors.New(`the URL has an "@" in an odd place: in a password or a parameter, write "@" as %40, "/" as %2F and "?" as %3F`)
	}
	config, err := pgxpool.ParseConfig(url)
	if malformed, is := errors.AsType[*pgconn.ParseConfigError](err); is {
		malformed.ConnString = "the URL" // pgx does not promise to hide every password
	}
	if err != nil {
		return nil, "", err
	}
	conn := config.ConnConfig
	if schema, err = schemaName(conn.RuntimeParams["schema"]); err != nil {
		return nil, "", err
	}
	delete(conn.RuntimeParams, "schema")
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "sagabus")
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, defaultConnectTimeout)
	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = max(defaultPoolSize, config.MinConns)
	}
	if conn.ValidateConnect == nil { // of several hosts, take the primary
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	conn.TLSConfig = replaceTLS(conn.TLSConfig, s.TLS)
	for _, fallback := range conn.Fallbacks {
		fallback.TLSConfig = replaceTLS(fallback.TLSConfig, s.TLS)
	}
	return config, schema, nil
}

// replaceTLS acts only under sslmode=verify-full. The setting may be meant for a
// broker, and under the default mode a failed check would end in no TLS at all.
func replaceTLS(parsed, given *tls.Config) *tls.Config {
	if parsed == nil || given == nil || parsed.InsecureSkipVerify {
		return parsed
	}
	config := given.Clone()
	config.ServerName = cmp.Or(config.ServerName, parsed.ServerName)
	return config
}
