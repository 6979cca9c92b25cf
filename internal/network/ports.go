package network

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/install"
	"dea/internal/protocol"
)

// portRanges avoid the kernel's ephemeral ports. The second is used only while the first has nothing free.
var portRanges = []protocol.PortRange{{First: 61001, Last: 65535}, {First: 20000, Last: 32767}}

// portRest is longer than a router keeps a route that nobody refreshes.
const portRest = 3 * time.Minute

// portLedger is a file that all installs on the host share, with a record for each port. Ports are given out in
// turn, so that each rests as long as it can.
type portLedger struct {
	mu      sync.Mutex
	file    *os.File
	owner   uint32
	localIP netip.Addr
}

// portRecord is at the port's number. The record at a range's position in portRanges holds its turn in Until.
type portRecord struct {
	Owner uint32
	Until uint32 // Unix time
}

const (
	recordSize = 8
	held       = math.MaxUint32
)

func openPortLedger(installID string, localIP netip.Addr, kept, recent []uint16) (*portLedger, error) {
	file, err := os.OpenFile(filepath.Join(install.SharedDir, "ports"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	l := &portLedger{file: file, owner: crc32.ChecksumIEEE([]byte(installID)), localIP: localIP}
	return l, l.locked(func() error {
		if err := file.Truncate(recordSize << 16); err != nil {
			return err
		}
		all := make([]byte, recordSize<<16)
		if _, err := file.ReadAt(all, 0); err != nil {
			return err
		}
		for port := range 1 << 16 {
			record := decodeRecord(all[port*recordSize:])
			lost := record == portRecord{l.owner, held} && !slices.Contains(kept, uint16(port))
			if lost || record.Until != held && port >= len(portRanges) && slices.Contains(recent, uint16(port)) {
				err = errors.Join(err, l.write(port, restingRecord()))
			}
		}
		return err
	})
}

func restingRecord() portRecord { return portRecord{Until: uint32(time.Now().Add(portRest).Unix())} }

func (l *portLedger) take() (port uint16, err error) {
	err = l.locked(func() error {
		now := uint32(time.Now().Unix())
		for i, ports := range portRanges {
			turn, err := l.read(i)
			if err != nil {
				return err
			}
			for size, tries := uint32(ports.Last-ports.First)+1, uint32(0); tries < size; tries++ {
				candidate := ports.First + uint16(turn.Until%size)
				turn.Until = (turn.Until + 1) % size
				record, err := l.read(int(candidate))
				if err != nil {
					return err
				}
				if record.Until <= now && tryBind(l.localIP, candidate) == nil {
					port = candidate
					return errors.Join(l.write(i, turn), l.write(int(port), portRecord{l.owner, held}))
				}
			}
		}
		return errors.New("every host port is in use or was used in the last three minutes")
	})
	return port, err
}

func (l *portLedger) release(rest bool, port uint16) error {
	var record portRecord
	if rest {
		record = restingRecord()
	}
	return l.locked(func() error { return l.write(int(port), record) })
}

func (l *portLedger) locked(work func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := unix.Flock(int(l.file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	return errors.Join(work(), unix.Flock(int(l.file.Fd()), unix.LOCK_UN))
}

func (l *portLedger) read(position int) (portRecord, error) {
	var data [recordSize]byte
	_, err := l.file.ReadAt(data[:], int64(position)*recordSize)
	return decodeRecord(data[:]), err
}

func decodeRecord(data []byte) portRecord {
	return portRecord{binary.BigEndian.Uint32(data), binary.BigEndian.Uint32(data[4:])}
}

func (l *portLedger) write(position int, record portRecord) error {
	_, err := l.file.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(record.Owner)<<32|uint64(record.Until)), int64(position)*recordSize)
	return err
}

// tryBind fails if something else on the host has the port.
func tryBind(addr netip.Addr, port uint16) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)})
}
