//go:build sagabus_noazure

package settings

import (
	"errors"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

func credential(func(key string) string) (drivers.Credential, error) {
	return nil, errors.New("this program was built with the tag sagabus_noazure, which leaves out Azure Storage: build it without the tag, or set SAGABUS_URL to another back end")
}
