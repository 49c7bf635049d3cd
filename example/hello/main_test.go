package main

import (
	"os"

	"github.com/sagabus/sagabus/example/demo"
)

func Example() {
	defer demo.InFolderWith("appsettings.json", "{}")()
	// The environment of whoever runs the tests may name a real back end.
	demo.Check(os.Setenv("SAGABUS_URL", "sqlite:bus.db"))
	demo.Check(os.Unsetenv("SAGABUS_STORE_URL"))
	demo.Check(os.Unsetenv("SAGABUS_BLOB_URL"))
	main()
	// Output: shipping order 42
}
