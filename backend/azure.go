//go:build !sagabus_noazure

package backend

import (
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	_ "github.com/sagabus/sagabus/claimcheck/azureblob" // built in
	"github.com/sagabus/sagabus/internal/driver/azure"
	_ "github.com/sagabus/sagabus/persistence/azuretable" // built in
	_ "github.com/sagabus/sagabus/transport/azurequeue"   // built in
)

// WithAzureCredential signs in to azure://ACCOUNT and sb://NAMESPACE. The
// default is Azure's default credential chain.
func WithAzureCredential(credential azcore.TokenCredential) Option {
	return func(c *config) { c.driver.Credential = credential }
}

func isAzureConnectionString(text string) bool { return azure.IsConnectionString(text) }

func describeAzure(url string) string { return azure.Describe(url) }
