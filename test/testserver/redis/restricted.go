package redis

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// StartRestricted runs a server whose URL signs in with only the permissions
// that docs/backends/redis.md lists.
func StartRestricted(tb testing.TB) *Server {
	tb.Helper()
	s := Start(tb)
	s.addUser()
	s.URL = asUser(s.URL) + "/2"
	return s
}

// ForEachSetup runs parallel subtests as the user of [StartRestricted], on one
// server and on a cluster.
func ForEachSetup(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		test(t, StartRestricted(t).URL)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := StartCluster(t)
		for _, node := range cluster.Nodes {
			node.addUser()
		}
		test(t, asUser(cluster.URL))
	})
}

func asUser(url string) string { return strings.Replace(url, "//", "//sagabus:PASSWORD@", 1) }

func (s *Server) addUser() {
	s.tb.Helper()
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sagabus/sagabus").Output()
	if err != nil {
		s.tb.Fatal(err)
	}
	manual, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "docs/backends/redis.md"))
	if err != nil {
		s.tb.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(manual), "\nACL SETUSER ")
	rules, _, _ := strings.Cut(rest, "```")
	command := []any{"ACL", "SETUSER"}
	for _, word := range strings.Fields(rules) {
		command = append(command, word)
	}
	s.Do(command...)
}
