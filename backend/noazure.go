//go:build sagabus_noazure

package backend

import "regexp"

// WithAzureCredential signs in to sb://NAMESPACE. It takes an azcore.TokenCredential,
// a type that this build cannot name without linking the Azure SDK.
func WithAzureCredential(credential any) Option {
	return func(c *config) { c.driver.Credential = credential }
}

var azureKeyPattern = regexp.MustCompile(`(?i)(?:^|;)\s*(?:AccountName|AccountKey|SharedAccessSignature|UseDevelopmentStorage)\s*=`)

func isAzureConnectionString(text string) bool { return azureKeyPattern.MatchString(text) }

func describeAzure(string) string { return "Azure Storage" }
