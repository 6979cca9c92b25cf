package version

import (
	"cmp"
	"testing"
)

func TestVersionsAreOrdered(t *testing.T) {
	oldestFirst := []string{"", "0.0.1", "v0.2", "0.9.0", "0.10.0-rc.1", "0.10.0", "1"}
	for i, a := range oldestFirst {
		for j, b := range oldestFirst {
			if got := Compare(a, b); got != cmp.Compare(i, j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
	if !Valid(Current) || Valid("latest") {
		t.Errorf("Valid(%q) = %t, Valid(latest) = %t", Current, Valid(Current), Valid("latest"))
	}
}
