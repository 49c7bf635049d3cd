package operations

import (
	"strings"

	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

func migrates(s shell) {
	s.says(2, "migrate --url sqlite:bus.db", "only PostgreSQL")
	s.says(0, "migrate --print --url sqlite:bus.db", `CREATE TABLE "sagabus".messages`)
	s.says(0, "migrate", "The schema "+s.Prefix+" is now at version 1.")
	s.says(0, "migrate", "up to date")
	s.says(0, "doctor", "ok queues", "ok store", "ok blobs", "warning settings PostgreSQL has fsync off")

	s.URL += "_printed"
	script, _ := s.run(0, "migrate", "--print")
	rig.Equal(s.Rig, "the schema after printing", postgres.Do(s.T, s.direct(), "SELECT to_regnamespace('"+s.Prefix+"_printed')"), "")
	postgres.Do(s.T, s.direct(), script)
	s.says(0, "migrate --url amqp://127.0.0.1:1 --store "+s.URL, s.Prefix+"_printed is up to date")
}

// direct leaves out the schema, which is a parameter of ours.
func (s shell) direct() string {
	url, _, _ := strings.Cut(s.URL, "&schema=")
	return url
}
