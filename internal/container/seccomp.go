package container

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	seccomp "github.com/elastic/go-seccomp-bpf"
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
var socketFamilies = []uint64{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

func seccompProgram() ([]bpf.Instruction, error) {
	info, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	forbidden := seccomp.SyscallGroup{Action: seccomp.ActionErrno}
	allowed := seccomp.SyscallGroup{Action: seccomp.ActionAllow}
	for _, number := range slices.Sorted(maps.Keys(info.SyscallNumbers)) {
		switch name := info.SyscallNumbers[number]; {
		case slices.Contains(forbiddenCalls, name):
			forbidden.Names = append(forbidden.Names, name)
		case !slices.Contains(absentCalls, name) && name != "clone" && name != "socket" && name != "socketpair":
			allowed.Names = append(allowed.Names, name)
		}
	}
	// The library does not reload the call's number after a failed condition. This order makes that harmless:
	// flags that name a namespace are never a call's number, and a family that is socketpair's number is not AF_UNIX.
	checked := seccomp.SyscallGroup{Action: seccomp.ActionAllow, NamesWithCondtions: []seccomp.NameWithConditions{
		{Name: "clone", Conditions: seccomp.ArgumentConditions{{Operation: seccomp.BitsNotSet, Value: namespaceFlags}}},
	}}
	for _, family := range socketFamilies {
		checked.NamesWithCondtions = append(checked.NamesWithCondtions, seccomp.NameWithConditions{
			Name: "socket", Conditions: seccomp.ArgumentConditions{{Operation: seccomp.Equal, Value: family}},
		})
	}
	checked.NamesWithCondtions = append(checked.NamesWithCondtions, seccomp.NameWithConditions{
		Name: "socketpair", Conditions: seccomp.ArgumentConditions{{Operation: seccomp.Equal, Value: unix.AF_UNIX}},
	})
	// The library allows only a bare action as the default, so the closing return is given its errno afterwards.
	policy := seccomp.Policy{DefaultAction: seccomp.ActionErrno}
	for names := range slices.Chunk(allowed.Names, 200) { // a conditional jump reaches 255 instructions
		policy.Syscalls = append(policy.Syscalls, seccomp.SyscallGroup{Action: allowed.Action, Names: names})
	}
	policy.Syscalls = append(policy.Syscalls, forbidden, checked)
	program, err := policy.Assemble()
	if err != nil {
		return nil, err
	}
	program[len(program)-1] = bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	return program, nil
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
