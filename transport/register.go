package transport

import (
	"context"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

// Settings is what a driver is opened with beside its URL: NoCreate, an Azure
// Credential, a TLS configuration and a Logger. The zero value is valid.
type Settings = drivers.Settings

// Opener opens a driver. Its errors never hold a secret from the URL.
type Opener = func(ctx context.Context, url string, s Settings) (Transport, error)

// Register makes a driver available to package backend under a lower-case URL
// scheme. Call it from an init function. It panics if the scheme is taken.
func Register(scheme string, open Opener) { drivers.Register(scheme, open) }
