package directory

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/wait"
)

// watcher wakes tails when their files change, from one inotify instance. It watches folders by descriptor, since
// they have no path on the host that an app could not change.
type watcher struct {
	events *os.File

	mu      sync.Mutex
	fd      int // -1 once it is closed
	watches map[int32]map[*watch]struct{}
}

// watch is signalled when a file or its older part may have changed.
type watch struct {
	changed chan struct{}
	name    []byte
	folder  int32
}

// batchPause bounds what a flood of writes costs. An event after a quiet spell is not delayed.
const batchPause = 5 * time.Millisecond

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("cannot watch logs (%w): raise the sysctl fs.inotify.max_user_instances", err)
	}
	return &watcher{events: os.NewFile(uintptr(fd), "inotify"), fd: fd, watches: map[int32]map[*watch]struct{}{}}, nil
}

func (w *watcher) add(file place) (*watch, error) {
	folder, err := place{top: file.top, path: path.Dir(file.path)}.open(unix.O_PATH | unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	const changes = unix.IN_MODIFY | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MOVE_SELF
	id, err := unix.InotifyAddWatch(w.fd, fmt.Sprint("/proc/self/fd/", folder.Fd()), changes)
	if err != nil {
		return nil, os.NewSyscallError("inotify_add_watch", err)
	}
	added := &watch{changed: make(chan struct{}, 1), folder: int32(id)}
	if file.path != "." {
		added.name = []byte(path.Base(file.path))
	}
	if w.watches[added.folder] == nil {
		w.watches[added.folder] = map[*watch]struct{}{}
	}
	w.watches[added.folder][added] = struct{}{}
	return added, nil
}

func (w *watcher) remove(gone *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watches[gone.folder], gone)
	if len(w.watches[gone.folder]) == 0 {
		delete(w.watches, gone.folder)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(gone.folder)) // the kernel has dropped it if the folder is gone
	}
}

func (w *watcher) run(ctx context.Context) error {
	defer w.close()
	defer context.AfterFunc(ctx, func() { _ = w.events.SetReadDeadline(time.Now()) })()
	for buffer := make([]byte, 64<<10); ; time.Sleep(batchPause) {
		n, err := w.events.Read(buffer)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		w.dispatch(buffer[:n])
	}
}

func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fd = -1
	w.events.Close()
}

func (w *watcher) dispatch(events []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(events) > 0 {
		// An event is four words (folder, mask, cookie, the name's length) and a name, padded with NULs.
		folder, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		if mask&unix.IN_Q_OVERFLOW != 0 {
			for _, watches := range w.watches {
				wake(watches, nil)
			}
		}
		wake(w.watches[folder], events[unix.SizeofInotifyEvent:end])
		events = events[end:]
	}
}

// wake with no name wakes them all.
func wake(watches map[*watch]struct{}, name []byte) {
	for each := range watches {
		if len(name) == 0 || bytes.HasPrefix(name, each.name) {
			wait.Nudge(each.changed)
		}
	}
}
