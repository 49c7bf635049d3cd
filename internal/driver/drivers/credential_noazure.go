//go:build sagabus_noazure

package drivers

// Credential holds an azcore.TokenCredential. Naming that type would link the Azure SDK.
type Credential = any
