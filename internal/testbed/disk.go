package testbed

import (
	"path/filepath"
	"testing"
)

// OwnDisk mounts an empty disk of 4 GB over a folder, and returns its device. It needs Isolated.
func OwnDisk(t testing.TB, dir string) string {
	t.Helper()
	t.Cleanup(func() { Shell(t, `umount --lazy "$1"`, dir) })
	return Shell(t, `truncate -s 4G "$1"; mkfs.ext4 -q -m 0 -E nodiscard,lazy_journal_init "$1"
		mount -o loop,noinit_itable "$1" "$2"; chmod 700 "$2"; rmdir "$2/lost+found"; findmnt -no SOURCE "$2"`, filepath.Join(t.TempDir(), "disk"), dir)
}

// FillDisk leaves no room on a disk from OwnDisk, and refuses any other.
func FillDisk(t testing.TB, dir string) (empty func()) {
	t.Helper()
	Shell(t, `findmnt -no SOURCE --mountpoint "$1" | grep -q ^/dev/loop
		fallocate -l 4G "$1/filler" || true; cat /dev/zero >>"$1/filler" || true`, dir)
	return func() { Shell(t, `rm "$1/filler"`, dir) }
}
