package settings

import (
	"os"
	"strings"
	"time"
)

// FunctionTimeout returns how long the Functions host lets an invocation run before it
// kills the process, or zero for no limit.
func (s *Settings) FunctionTimeout() (time.Duration, error) {
	switch setting := s.Get(hostSection + "functionTimeout"); {
	case setting.Value == "" && isConsumptionPlan():
		return 5 * time.Minute, nil
	case setting.Value == "":
		return 30 * time.Minute, nil
	case strings.HasPrefix(setting.word(), "-"): // the host writes "none" as -1
		return 0, nil
	default:
		if d, isValid := parseTimeSpan(setting.word()); isValid && d >= time.Second {
			return d, nil
		}
		return 0, setting.wrong(`a time such as "00:10:00", or "-1" for no limit`)
	}
}

// isConsumptionPlan also knows the plan on Linux, where it may go by no name.
func isConsumptionPlan() bool {
	plan := os.Getenv("WEBSITE_SKU")
	return strings.EqualFold(plan, "Dynamic") || plan == "" && os.Getenv("CONTAINER_NAME") != "" && os.Getenv("WEBSITE_INSTANCE_ID") == ""
}
