package container

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"dea/internal/install"
	"dea/internal/protocol"
)

// Folders at the top of a disk.
const (
	upperDir = "home"
	workDir  = "work"
	tmpDir   = "tmp"
)

const (
	blockSize = 4096
	inodeSize = 256
)

// disk is a container's hard quota: an ext4 filesystem in an unnamed sparse file, mounted but attached nowhere.
type disk struct{ mount int }

func (d *disk) close() { unix.Close(d.mount) }

func (d *disk) giveTo(owner int) error {
	return errors.Join(unix.Fchownat(d.mount, upperDir, owner, owner, 0), unix.Fchownat(d.mount, tmpDir, owner, owner, 0))
}

type diskSize struct{ mb, inodes int }

func diskSizeOf(limits Limits) diskSize {
	// More files than blocks could only be empty ones.
	return diskSize{limits.DiskMB, min(limits.Inodes, limits.DiskMB*(protocol.MB/blockSize))}
}

// bytes adds the filesystem's own needs, so that the quota is what can be written.
func (s diskSize) bytes() int64 {
	quota := int64(s.mb) * protocol.MB
	reserve := min(quota/50, 16*protocol.MB) // what ext4 holds back for delayed allocation
	return (quota+reserve+quota/4096+int64(s.inodes)*inodeSize)/blockSize*blockSize + 64*blockSize
}

// template is the blocks of an empty filesystem that are not zero. Writing them is twenty times quicker than mkfs.
type template []extent

type extent struct {
	offset int64
	data   []byte
}

const maxTemplates = 256

type diskMaker struct {
	imageDir string
	mkfs     string
	loops    loopDevices

	mu        sync.Mutex
	templates map[diskSize]func() (template, error)
}

func newDiskMaker(in *install.Install) (*diskMaker, error) {
	m := &diskMaker{imageDir: in.Dir, templates: map[diskSize]func() (template, error){}}
	m.loops = loopDevices{usedDir: filepath.Join(in.RunDir, "loops")}
	for _, name := range []string{"mkfs.ext4", "/sbin/mkfs.ext4"} { // root's PATH may lack /sbin
		if path, err := exec.LookPath(name); err == nil {
			m.mkfs = path
			return m, os.MkdirAll(m.loops.usedDir, 0o700)
		}
	}
	return nil, errors.New("mkfs.ext4 is missing: install e2fsprogs")
}

func (m *diskMaker) make(size diskSize) (*disk, error) {
	blocks, err := m.template(size)
	if err != nil {
		return nil, err
	}
	image, err := m.newImage(size)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	for _, extent := range blocks {
		if _, err := image.WriteAt(extent.data, extent.offset); err != nil {
			return nil, fmt.Errorf("write a disk: %w", err)
		}
	}
	device, err := m.loops.attach(image)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	mount, err := mountExt4(device.Name())
	if err != nil {
		return nil, fmt.Errorf("mount a disk: %w", err)
	}
	if err := errors.Join(
		unix.Mkdirat(mount, workDir, 0o700),
		unix.Mkdirat(mount, upperDir, 0o700), unix.Fchmodat(mount, upperDir, 0o755, 0),
		unix.Mkdirat(mount, tmpDir, 0o700), unix.Fchmodat(mount, tmpDir, 0o1777, 0),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("lay out a disk: %w", err), unix.Close(mount))
	}
	return &disk{mount}, nil
}

func (m *diskMaker) newImage(size diskSize) (*os.File, error) {
	image, err := os.OpenFile(m.imageDir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("make a disk: %w", err)
	}
	if err := image.Truncate(size.bytes()); err != nil {
		return nil, errors.Join(fmt.Errorf("make a disk of %d MB: %w", size.mb, err), image.Close())
	}
	return image, nil
}

func (m *diskMaker) template(size diskSize) (template, error) {
	m.mu.Lock()
	get := m.templates[size]
	if get == nil {
		for other := range m.templates { // in no order
			if len(m.templates) < maxTemplates {
				break
			}
			delete(m.templates, other)
		}
		get = sync.OnceValues(func() (template, error) { return m.format(size) })
		m.templates[size] = get
	}
	m.mu.Unlock()
	blocks, err := get()
	if err != nil {
		m.mu.Lock()
		delete(m.templates, size)
		m.mu.Unlock()
	}
	return blocks, err
}

// format leaves out all that a disk which never survives a crash does not need.
func (m *diskMaker) format(size diskSize) (template, error) {
	image, err := m.newImage(size)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	mkfs := exec.Command(m.mkfs, "-q", "-F", "-m", "0", "-T", "default", "-U", "clear",
		"-b", strconv.Itoa(blockSize), "-I", strconv.Itoa(inodeSize), "-N", strconv.Itoa(max(size.inodes, 32)),
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/3")
	mkfs.ExtraFiles = []*os.File{image}
	if output, err := mkfs.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("format a disk of %d MB: %w: %s", size.mb, err, bytes.TrimSpace(output))
	}
	var blocks template
	zero := make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		if offset, err = image.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return blocks, nil
		}
		block := make([]byte, blockSize)
		if _, readErr := io.ReadFull(image, block); errors.Join(err, readErr) != nil {
			return nil, errors.Join(err, readErr)
		}
		switch last := len(blocks) - 1; {
		case bytes.Equal(block, zero):
		case last >= 0 && blocks[last].offset+int64(len(blocks[last].data)) == offset:
			blocks[last].data = append(blocks[last].data, block...)
		default:
			blocks = append(blocks, extent{offset, block})
		}
	}
}

func mountExt4(device string) (int, error) {
	fs, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fs)
	if err := errors.Join(
		unix.FsconfigSetString(fs, "source", device),
		unix.FsconfigSetFlag(fs, "noinit_itable"),
		unix.FsconfigSetFlag(fs, "no_prefetch_block_bitmaps"),
		unix.FsconfigSetFlag(fs, "nobarrier"),
		unix.FsconfigCreate(fs),
	); err != nil {
		return 0, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME)
}
