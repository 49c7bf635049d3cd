package backend_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
)

func ExampleWithKeys() {
	ctx, secret := context.Background(), make([]byte, 32)
	_, _ = rand.Read(secret) // a real program fetches it from its secret store
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	url := "sqlite:" + filepath.Join(dir, "bus.db")

	b, err := backend.Open(ctx, url, backend.WithKeys(backend.Key{ID: "2030-01", Secret: secret}))
	if err != nil {
		log.Panic(err)
	}
	defer b.Close()

	report, err := admin.New(b).Reseal(ctx)
	if err != nil {
		log.Panic(err)
	}
	for _, key := range report.Keys {
		fmt.Println(key.ID, key.CanGo, key.NeededFor)
	}
	// Output: 2030-01 false it is the first key, which encrypts
}
