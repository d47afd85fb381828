package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"syscall"

	"github.com/mattn/go-sqlite3"
)

// ErrDamaged means that the file is of no use, and must be removed and made again.
var ErrDamaged = errors.New("the index is damaged")

// explain says what an error of SQLite's means for the index.
func explain(err error) error {
	e, ok := errors.AsType[sqlite3.Error](err)
	switch {
	case !ok || errors.Is(err, ErrDamaged):
		return err
	case e.Code == sqlite3.ErrFull, e.SystemErrno == syscall.ENOSPC, e.SystemErrno == syscall.EDQUOT, e.SystemErrno == syscall.EFBIG:
		return fmt.Errorf("the disk has no room for the index: %w", syscall.ENOSPC)
	case e.Code == sqlite3.ErrBusy:
		return errors.New("the index is open elsewhere")
	case e.Code == sqlite3.ErrCorrupt, e.Code == sqlite3.ErrNotADB,
		// The statements are sound, so the schema or the rows are not.
		e.Code == sqlite3.ErrError, e.Code == sqlite3.ErrConstraint, e.Code == sqlite3.ErrTooBig,
		// The file was cut short or removed, or its header forbids writing.
		e.ExtendedCode == sqlite3.ErrIoErrShortRead, e.Code == sqlite3.ErrReadonly:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// explainRead is explain for reading a row, where one that is missing or of the wrong types is damage.
func explainRead(err error) error {
	if err == nil || errors.As(err, new(sqlite3.Error)) {
		return explain(err)
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func checksum(a, b []byte, numbers ...int64) int64 {
	var tail []byte
	for _, n := range numbers {
		tail = binary.LittleEndian.AppendUint64(tail, uint64(n))
	}
	return int64(crc32.Update(crc32.Update(crc32.ChecksumIEEE(a), crc32.IEEETable, b), crc32.IEEETable, tail))
}
