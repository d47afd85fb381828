// Package store keeps the index in one SQLite file.
//
// Every write is a transaction that survives a crash of the process. Nothing is
// synced to disk, since the index can be rebuilt. Corruption, from a power cut or
// any other cause, is detected on reading and reported as [ErrDamaged].
package store

import (
	"database/sql"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"syscall"

	"github.com/mattn/go-sqlite3"
)

var (
	//go:embed schema.sql
	schema string
	//go:embed queries.sql
	queries string
)

// JournalSuffix ends the name of the file that SQLite keeps beside an open index.
const JournalSuffix = "-journal"

// options keep the file locked from the first transaction until it is closed,
// and shrink it when rows are deleted.
const options = "_auto_vacuum=FULL&_locking_mode=EXCLUSIVE&_txlock=exclusive&_journal_mode=TRUNCATE&_synchronous=OFF&_busy_timeout=2000"

// A Store is an open index file, which nothing else can open meanwhile. It is for one goroutine.
type Store struct {
	db         *sql.DB
	statements map[string]*sql.Stmt // by their names in queries.sql
}

// Open opens or creates the file with an absolute name. One that was made with
// another format is [ErrDamaged], as is a folder in its place.
func Open(file, format string) (*Store, error) {
	for _, name := range []string{file, file + JournalSuffix} {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			return nil, fmt.Errorf("%w: %s is a folder", ErrDamaged, name)
		}
	}
	db, err := sql.Open("sqlite3", (&url.URL{Scheme: "file", Path: file, RawQuery: options}).String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	s := &Store{db: db, statements: map[string]*sql.Stmt{}}
	if err := s.start(format); err != nil {
		return nil, errors.Join(explain(err), db.Close())
	}
	return s, nil
}

func (s *Store) start(format string) error {
	texts := map[string]string{}
	for _, section := range strings.Split(queries, "-- name: ")[1:] {
		name, text, _ := strings.Cut(section, "\n")
		texts[name] = strings.TrimSpace(text)
	}
	err := s.write(func(w *writer) {
		var tables int
		w.err = w.tx.QueryRow(texts["tables"]).Scan(&tables)
		if w.err == nil && tables == 0 {
			_, w.err = w.tx.Exec(schema+texts["setFormat"], format)
		}
	})
	if err != nil {
		return err
	}
	for name, text := range texts {
		s.statements[name], err = s.db.Prepare(text)
		if err != nil {
			return err
		}
	}
	var found string
	if err := s.row("format", nil, &found); err != nil {
		return err
	} else if found != format {
		return fmt.Errorf("%w: its format is %q, not %q", ErrDamaged, found, format)
	}
	return nil
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

// Remove deletes a closed index file, or an empty folder in its place.
func Remove(file string) error {
	for _, name := range []string{file + JournalSuffix, file} {
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// A writer runs the statements of a transaction until one fails.
type writer struct {
	store *Store
	tx    *sql.Tx
	bound map[string]*sql.Stmt
	err   error
}

// exec runs a statement, and returns the id of the row that it added.
func (w *writer) exec(name string, args ...any) (id int64) {
	if w.err != nil {
		return 0
	}
	if w.bound[name] == nil {
		w.bound[name] = w.tx.Stmt(w.store.statements[name])
	}
	var result sql.Result
	result, w.err = w.bound[name].Exec(args...)
	if w.err == nil {
		id, w.err = result.LastInsertId()
	}
	return id
}

// write commits all that do writes, or none of it.
func (s *Store) write(do func(*writer)) error {
	tx, err := s.db.Begin()
	if err != nil {
		return explain(err)
	}
	w := writer{store: s, tx: tx, bound: map[string]*sql.Stmt{}}
	do(&w)
	if w.err != nil {
		_ = tx.Rollback() // it fails if SQLite has rolled back already
		return explain(w.err)
	}
	return explain(tx.Commit())
}

// row reads a row that must exist.
func (s *Store) row(name string, args []any, into ...any) error {
	return explainRead(s.statements[name].QueryRow(args...).Scan(into...))
}

// rows reads each row of a query, and calls visit after each.
func (s *Store) rows(name string, visit func() error, into ...any) error {
	rows, err := s.statements[name].Query()
	if err != nil {
		return explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return explainRead(err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return explain(rows.Err())
}

// ErrDamaged means that the file is unusable, and must be removed and rebuilt.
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
		// The statements are correct, so these mean that the schema or the rows
		// are damaged.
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
