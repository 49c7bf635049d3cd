package azurequeue

import "github.com/sagabus/sagabus/internal/driver/azure"

// Account lets a container inject the clients of this driver's account.
func (t *queues) Account() *azure.Account { return t.account }
