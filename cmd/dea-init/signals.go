package main

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// dropSignals takes the Go runtime's handlers away. The app has our uid, and they would let most signals end us, but
// the kernel gives pid 1 no signal that it has no handler for. Package os/signal would cost every container two threads.
func dropSignals() {
	const signals, maskBytes = 64, 8
	var byDefault [4]uint64 // a struct sigaction
	for sig := syscall.Signal(1); sig <= signals; sig++ {
		if sig != syscall.SIGURG { // the runtime preempts with it, and ignores one that it did not send
			// It fails only for KILL and STOP, which have no handler.
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, maskBytes, 0, 0)
		}
	}
}
