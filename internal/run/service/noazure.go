//go:build sagabus_noazure

package service

import "context"

func (*Ready) provideAzureClients(context.Context, *Wiring) {}
