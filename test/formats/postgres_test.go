package formats

import (
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

// inDefaultSchema gives every fixture the same schema name. While recording, it
// also keeps the store from joining the queues, so that marks hold their sends.
func inDefaultSchema(r *rig.Rig) {
	r.URL, _, _ = strings.Cut(r.URL, "&schema=")
	if strings.HasSuffix(r.Name(), "/record") {
		r.StoreURL = r.URL + "&application_name=store"
	}
}

// captureSchema returns SQL that makes the schema as it is today, with its rows.
func captureSchema(r *rig.Rig) []byte {
	script, err := pgdb.Script("")
	r.Must(err)
	for _, table := range []string{"queues", "messages", "records", "blobs", "chunks"} {
		rows := postgres.Do(r.T, r.URL, fmt.Sprintf(`SELECT quote_literal(coalesce(json_agg(t), '[]')) FROM sagabus.%s t`, table))
		script += fmt.Sprintf("INSERT INTO sagabus.%s OVERRIDING SYSTEM VALUE SELECT * FROM json_populate_recordset(NULL::sagabus.%[1]s, %s);\n", table, rows)
	}
	return []byte(script + "SELECT setval('sagabus.messages_id_seq', max(id)) FROM sagabus.messages;\n")
}

func restoreSchema(r *rig.Rig, script []byte) { postgres.Do(r.T, r.URL, string(script)) }
