package policy

import (
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const noAzure, noSQLite = "sagabus_noazure", "sagabus_nosqlite"

func TestBuildTagsLeaveOutTheBuiltInDrivers(t *testing.T) {
	leftOutBy := map[string]string{"github.com/Azure": noAzure, "modernc.org/": noSQLite, "github.com/gofrs/flock": noSQLite}
	for _, tags := range []string{"", noAzure, noSQLite, noAzure + "," + noSQLite} {
		linked := slices.Collect(maps.Keys(list(t, "", "-tags", tags, "-deps", "./example/hello", "./saga", "./workqueue", "./dashboard")))
		for prefix, tag := range leftOutBy {
			isLinked := slices.ContainsFunc(linked, func(pkg string) bool { return strings.HasPrefix(pkg, prefix) })
			if isLinked == strings.Contains(tags, tag) {
				t.Errorf("with the tags %q, %s is linked: %t", tags, prefix, isLinked)
			}
		}
	}
}

func TestABackEndThatWasLeftOutNamesItsTag(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hello.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-tags", noAzure+","+noSQLite, "-o", program, root+"/example/hello").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for setting, tag := range map[string]string{
		"SAGABUS_URL=":              noSQLite,
		"SAGABUS_URL=sqlite:bus.db": noSQLite,
		"SAGABUS_URL=azure://shop?QueueEndpoint=http://127.0.0.1:1":                                 noAzure,
		"AzureWebJobsStorage=AccountName=shop;AccountKey=c2VjcmV0;QueueEndpoint=http://127.0.0.1:1": noAzure,
		"AzureWebJobsStorage__accountName=shop":                                                     noAzure,
	} {
		command := exec.Command(program)
		command.Dir, command.Env = t.TempDir(), []string{setting}
		if out, err := command.CombinedOutput(); err == nil || !strings.Contains(string(out), tag) || strings.Contains(string(out), "c2VjcmV0") {
			t.Errorf("%s: got %v and %s; want an error that names %s and no key", setting, err, out, tag)
		}
	}
}
