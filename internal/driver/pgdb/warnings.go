package pgdb

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// A transaction holds back vacuum too long after five minutes or 50,000 later
// transactions. Only the second shows for the sessions of other roles.
const risks = `
	SELECT 'setting', name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes', 'autovacuum') AND setting = 'off'
	UNION ALL
	SELECT 'rights', string_agg(DISTINCT name, ', ') FROM (
		SELECT relname::text FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
		WHERE relnamespace = '{schema}'::regnamespace AND relname IN ('queues', 'messages', 'records', 'blobs', 'chunks')
			AND NOT has_table_privilege(oid, privilege)
		UNION ALL
		SELECT proname::text FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')
	) denied(name) HAVING count(*) > 0
	UNION ALL
	SELECT 'vacuum', format('the transaction of process %s', pid) FROM pg_stat_activity
	WHERE datname = current_database() AND usesysid IS NOT NULL AND coalesce(backend_xmin, backend_xid) IS NOT NULL
		AND (xact_start < now() - interval '5 minutes' OR greatest(age(backend_xmin), age(backend_xid)) > 50000)
	UNION ALL
	SELECT 'vacuum', format('the prepared transaction %L', gid) FROM pg_prepared_xacts
	WHERE database = current_database() AND prepared < now() - interval '5 minutes'
	UNION ALL
	SELECT 'vacuum', format('the replication slot %L', slot_name) FROM pg_replication_slots WHERE age(xmin) > 50000`

var settingRisks = map[string]string{
	"fsync":            "can lose or corrupt its data in a power cut",
	"full_page_writes": "can corrupt its data in a power cut, unless its storage writes pages atomically",
	"autovacuum":       "never frees the space of handled messages",
}

// Warnings names what can lose data, what this role may not do, and what keeps
// the server from freeing the space of handled messages.
func (db *database) Warnings(ctx context.Context) (warnings []string, err error) {
	err = db.Query(ctx, risks, nil, func(row pgx.Rows) error {
		var kind, subject string
		err := row.Scan(&kind, &subject)
		switch kind {
		case "setting":
			warnings = append(warnings, fmt.Sprintf("PostgreSQL has %s off and %s; set %[1]s = on.", subject, settingRisks[subject]))
		case "rights":
			warnings = append(warnings, fmt.Sprintf("This role lacks rights on %s; %s.", subject, db.grantAdvice()))
		case "vacuum":
			warnings = append(warnings, fmt.Sprintf("PostgreSQL cannot vacuum past %s, so the tables of Sagabus grow; end it.", subject))
		}
		return err
	})
	return warnings, err
}
