package container

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

func TestSeccompVerdictOfEveryCall(t *testing.T) {
	program, err := seccompProgram()
	testbed.Must(t, err)
	// It is the assembled form that the kernel gets.
	raw, err := bpf.Assemble(program)
	testbed.Must(t, err)
	program, _ = bpf.Disassemble(raw)
	vm, err := bpf.NewVM(program)
	testbed.Must(t, err)
	info, err := arch.GetInfo("")
	testbed.Must(t, err)
	const (
		allowed   = unix.SECCOMP_RET_ALLOW
		forbidden = unix.SECCOMP_RET_ERRNO | int(unix.EPERM)
		absent    = unix.SECCOMP_RET_ERRNO | int(unix.ENOSYS)
	)
	check := func(architecture arch.AuditArch, number int, argument uint32, want int) {
		t.Helper()
		data := make([]byte, 64) // struct seccomp_data; this machine loads words as big-endian
		binary.BigEndian.PutUint32(data, uint32(number))
		binary.BigEndian.PutUint32(data[4:], uint32(architecture))
		binary.BigEndian.PutUint32(data[16:], argument)
		if got, err := vm.Run(data); got != want {
			t.Errorf("call %d (%s) with %#x on %v: %#x (%v), want %#x", number, info.SyscallNumbers[number], argument, architecture, got, err, want)
		}
	}
	for number := range 1000 {
		name, known := info.SyscallNumbers[number]
		want := allowed
		if slices.Contains(forbiddenCalls, name) {
			want = forbidden
		} else if !known || slices.Contains(absentCalls, name) {
			want = absent
		}
		check(info.ID, number, unix.AF_UNIX, want)
		check(arch.I386.ID, number, unix.AF_UNIX, absent)
		check(info.ID, number|arch.X32.SeccompMask, unix.AF_UNIX, absent)
	}
	for bit := range 32 {
		want := allowed
		if 1<<bit&namespaceFlags != 0 {
			want = absent
		}
		check(info.ID, unix.SYS_CLONE, 1<<bit|uint32(unix.SIGCHLD), want)
	}
	for family := range uint32(1000) {
		want := absent
		if slices.Contains(socketFamilies, family) {
			want = allowed
		}
		check(info.ID, unix.SYS_SOCKET, family, want)
		if family != unix.AF_UNIX {
			check(info.ID, unix.SYS_SOCKETPAIR, family, absent)
		}
	}
}
