package backend_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/example/demo"
)

func ExampleOpen() {
	dir := demo.Must(os.MkdirTemp("", "shop"))
	defer os.RemoveAll(dir)

	b, err := backend.Open(context.Background(), "sqlite:"+filepath.Join(dir, "queues.db"),
		backend.WithStore("sqlite:"+filepath.Join(dir, "sagas.db")),
		backend.WithPrefix("staging"),
		backend.WithRetention(30*24*time.Hour))
	demo.Check(err)
	fmt.Println("closed:", b.Close() == nil)
	// Output: closed: true
}
