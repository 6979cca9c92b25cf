package container

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// forbiddenCalls change the machine, make namespaces, look into other processes, or open parts of the kernel that
// have a long record of escapes. They fail with EPERM.
var forbiddenCalls = []string{
	"acct", "add_key", "bpf", "chroot", "clock_adjtime", "clock_settime", "delete_module", "fanotify_init",
	"finit_module", "fsconfig", "fsmount", "fsopen", "fspick", "init_module", "ioperm", "iopl", "kcmp",
	"kexec_file_load", "kexec_load", "keyctl", "lookup_dcookie", "migrate_pages", "modify_ldt", "mount",
	"mount_setattr", "move_mount", "move_pages", "open_by_handle_at", "open_tree", "open_tree_attr", "perf_event_open",
	"pidfd_getfd", "pivot_root", "process_madvise", "process_vm_readv", "process_vm_writev", "ptrace", "quotactl",
	"quotactl_fd", "reboot", "request_key", "setdomainname", "sethostname", "setns", "settimeofday", "swapoff", "swapon",
	"syslog", "umount2", "unshare", "uselib", "userfaultfd", "ustat", "vhangup", "vmsplice",
}

// absentCalls fail with ENOSYS, on which libraries fall back to older calls. So do the calls of other
// architectures, and any newer than our table. clone3 hides its flags from a filter.
var absentCalls = []string{"clone3", "io_uring_enter", "io_uring_register", "io_uring_setup"}

const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// socketFamilies leave out vsock above all, which no namespace confines.
var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// Where struct seccomp_data has the call's number, its architecture, and the low half of its first argument.
const numberOffset, architectureOffset, argumentOffset = 0, 4, 16

var (
	allow  = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	forbid = bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	absent = bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
)

// seccompProgram decides by runs of numbers, not call by call. On loading a filter the kernel tries it on every
// number, which for the longer form takes two milliseconds a container.
func seccompProgram() ([]bpf.Instruction, error) {
	info, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	var knownFamily []bpf.Instruction
	for _, family := range socketFamilies {
		knownFamily = append(knownFamily, when(bpf.JumpEqual, family, allow)...)
	}
	program := slices.Concat(
		[]bpf.Instruction{load(architectureOffset)}, when(bpf.JumpNotEqual, uint32(info.ID), absent),
		[]bpf.Instruction{load(numberOffset)},
		byArgument(unix.SYS_CLONE, when(bpf.JumpBitsNotSet, namespaceFlags, allow)),
		byArgument(unix.SYS_SOCKET, knownFamily),
		byArgument(unix.SYS_SOCKETPAIR, when(bpf.JumpEqual, unix.AF_UNIX, allow)),
	)
	verdict := func(number int) bpf.Instruction {
		switch name, known := info.SyscallNumbers[number]; {
		case slices.Contains(forbiddenCalls, name):
			return forbid
		case !known || slices.Contains(absentCalls, name):
			return absent
		}
		return allow
	}
	for number := range slices.Max(slices.Collect(maps.Keys(info.SyscallNumbers))) + 1 {
		if verdict(number) != verdict(number+1) {
			program = append(program, when(bpf.JumpLessOrEqual, uint32(number), verdict(number))...)
		}
	}
	return append(program, absent), nil
}

func load(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }

// when runs instructions, which must end in a verdict, if what was last loaded passes the test.
func when(test bpf.JumpTest, value uint32, then ...bpf.Instruction) []bpf.Instruction {
	return append([]bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(then))}}, then...)
}

// byArgument makes a call absent unless the checks of its first argument allow it.
func byArgument(call uint32, checks []bpf.Instruction) []bpf.Instruction {
	return when(bpf.JumpEqual, call, slices.Concat([]bpf.Instruction{load(argumentOffset)}, checks, []bpf.Instruction{absent})...)
}

// seccompFilter is compiled once, here, so that dea-init stays small.
func seccompFilter() ([]byte, error) {
	program, err := seccompProgram()
	if err != nil {
		return nil, fmt.Errorf("compile the seccomp filter: %w", err)
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return nil, fmt.Errorf("assemble the seccomp filter: %w", err)
	}
	return binary.Append(nil, binary.NativeEndian, raw)
}
