//go:build !sagabus_noazure

package settings

import (
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
)

// credential returns the identity that a group of settings names, or nil if it names none.
func credential(part func(key string) string) (azcore.TokenCredential, error) {
	var managed azidentity.ManagedIdentityCredentialOptions
	switch kind := strings.ToLower(part("credential")); {
	case kind == "workloadidentity":
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{ClientID: part("clientId"), TenantID: part("tenantId")})
	case kind != "" && kind != "managedidentity":
		return nil, fmt.Errorf("the credential %.30q is unknown: use managedidentity or workloadidentity", kind)
	case kind == "" && part("clientSecret") != "":
		return azidentity.NewClientSecretCredential(part("tenantId"), part("clientId"), part("clientSecret"), nil)
	case part("managedIdentityResourceId") != "":
		managed.ID = azidentity.ResourceID(part("managedIdentityResourceId"))
	case part("clientId") != "":
		managed.ID = azidentity.ClientID(part("clientId"))
	case kind == "":
		return nil, nil
	}
	return azidentity.NewManagedIdentityCredential(&managed)
}
