package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const loopControl = "/dev/loop-control"

// loopDevices lends loop devices. The kernel unbinds one when its filesystem is unmounted, but keeps the device,
// so each that we used is noted in a folder, for whichever agent comes to clean up.
type loopDevices struct {
	usedDir string
	mu      sync.Mutex
}

func (l *loopDevices) attach(image *os.File) (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, withoutLoops(err)
	}
	defer control.Close()
	// Without direct I/O, an app's writes fill page cache that its memory limit does not count.
	config := &unix.LoopConfig{Fd: uint32(image.Fd()), Size: blockSize, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Another program may take or remove the free device before we bind it.
	for attempt := range 100 {
		var number int
		if number, err = unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE); err != nil {
			break
		}
		if err = os.WriteFile(filepath.Join(l.usedDir, strconv.Itoa(number)), nil, 0o600); err != nil {
			break
		}
		var device *os.File
		if device, err = os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0); err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), config); err == nil {
				return device, nil
			}
			device.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENOENT) {
			break
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
	}
	return nil, withoutLoops(err)
}

func withoutLoops(err error) error {
	return fmt.Errorf("disk quotas need loop devices (%w): load the kernel's loop module, and let /dev show them", err)
}

// remove deletes the devices that we used, but for those that the kernel starts with. One that has since been
// bound by someone else is refused, and stays.
func (l *loopDevices) remove() error {
	used, err := os.ReadDir(l.usedDir)
	if len(used) == 0 {
		return err
	}
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	setting, _ := os.ReadFile("/sys/module/loop/parameters/max_loop")
	stock, _ := strconv.Atoi(strings.TrimSpace(string(setting)))
	var removing sync.WaitGroup // each waits tens of milliseconds for the kernel
	for _, entry := range used {
		if number, err := strconv.Atoi(entry.Name()); err == nil && number >= max(stock, 8) {
			removing.Go(func() { _ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number) })
		}
	}
	removing.Wait()
	return nil
}
