package settings

import (
	"testing"
	"time"
)

func TestTheFunctionTimeoutIsTheHosts(t *testing.T) {
	const mistake = -1
	for _, c := range []struct {
		plan, container, setting string
		want                     time.Duration
	}{
		{"", "", "", 30 * time.Minute},
		{"Dynamic", "", "", 5 * time.Minute},
		{"", "linux", "", 5 * time.Minute},
		{"FlexConsumption", "linux", "", 30 * time.Minute},
		{"Dynamic", "", "00:10:00", 10 * time.Minute},
		{"", "", "01:30", 90 * time.Minute},
		{"", "", "2", 48 * time.Hour},
		{"", "", "-1", 0},
		{"", "", "ten minutes", mistake},
	} {
		t.Setenv("WEBSITE_SKU", c.plan)
		t.Setenv("CONTAINER_NAME", c.container)
		t.Setenv("AzureFunctionsJobHost__functionTimeout", c.setting)
		s, err := Load(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		if got, err := s.FunctionTimeout(); (err != nil) != (c.want == mistake) || err == nil && got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}
