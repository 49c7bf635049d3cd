package azuretable

import "github.com/sagabus/sagabus/internal/driver/azure"

// Account lets a container inject the clients of this driver's account.
func (s *store) Account() *azure.Account { return s.account }
