package container

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyTheCauseOfAFailedWriteIsTold(t *testing.T) {
	err := writePublic(filepath.Join(t.TempDir(), "missing", "hosts"), "")
	if !errors.Is(err, os.ErrNotExist) || strings.Contains(err.Error(), "chmod") {
		t.Fatal(err)
	}
}
