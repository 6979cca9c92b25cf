package listing

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"
)

// The pieces of a body go into one gzip member (RFC 1952), since some clients read only the first of several.
const (
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
	finalBlock = "\x01\x00\x00\xff\xff" // stored and empty
)

type deflater struct {
	*flate.Writer
	out bytes.Buffer
}

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.DefaultCompression) // fails only on an unknown level
	return &deflater{Writer: w}
}}

// deflate ends on a byte's edge, with no final block.
func deflate(plain []byte) []byte {
	d := deflaters.Get().(*deflater)
	defer deflaters.Put(d)
	d.out.Reset()
	d.Reset(&d.out)
	_, _ = d.Write(plain) // a buffer takes every write
	_ = d.Flush()
	return bytes.Clone(d.out.Bytes())
}

// checksum is a CRC-32 that can be appended to another without the bytes. A CRC is a polynomial's remainder, so what
// came before is multiplied by x to the power of the number of bits that follow it.
type checksum struct {
	crc, size uint32
	shift     uint32 // that power, modulo the CRC's polynomial
}

// In a CRC's bit order, the top bit is x⁰.
const xPower0, xPower8 = 1 << 31, 1 << 23

func checksumOf(plain []byte) checksum {
	sum := checksum{crc: crc32.ChecksumIEEE(plain), size: uint32(len(plain)), shift: xPower0}
	for n, square := len(plain), uint32(xPower8); n > 0; n, square = n/2, multiply(square, square) {
		if n%2 == 1 {
			sum.shift = multiply(sum.shift, square)
		}
	}
	return sum
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.IEEE*(b&1)
	}
	return product
}

func gzipTrailer(pieces []*piece) []byte {
	var crc, size uint32
	for _, p := range pieces {
		crc, size = multiply(crc, p.plain.shift)^p.plain.crc, size+p.plain.size
	}
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(finalBlock), crc), size)
}
