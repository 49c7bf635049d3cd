package seal

import (
	"fmt"
	"slices"
	"strings"
)

// Exemptions name the queues and blob containers that are shared with other programs,
// which could not read sealed data.
type Exemptions []string

// ParseExemptions reads names with commas between.
func ParseExemptions(list string) (names Exemptions) {
	for name := range strings.SplitSeq(list, ",") {
		if name = trim(name); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Has reports whether a name is exempt, in any case.
func (e Exemptions) Has(name string) bool {
	return slices.ContainsFunc(e, func(exempt string) bool { return strings.EqualFold(exempt, name) })
}

// AllowClear refuses a message in a format that cannot be sealed, unless its queue is
// exempt. It does so on standby too, so that the mistake shows before sealing begins.
func (e Exemptions) AllowClear(keys *Ring, format, queue string) error {
	if keys == nil || e.Has(queue) {
		return nil
	}
	return fmt.Errorf("keys are set, and a message in the %s format cannot be encrypted: to send it in the clear, add %q to SAGABUS_UNENCRYPTED or pass it to backend.WithUnencrypted", format, queue)
}
