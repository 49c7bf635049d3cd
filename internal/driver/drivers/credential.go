//go:build !sagabus_noazure

package drivers

import "github.com/Azure/azure-sdk-for-go/sdk/azcore"

// Credential signs in to Azure.
type Credential = azcore.TokenCredential
