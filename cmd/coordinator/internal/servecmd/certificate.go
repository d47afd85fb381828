// Package certificate owns a server's TLS certificate, which it reads again
// when its files change.
package certificate

import (
	"crypto/tls"
	"log/slog"
	"os"
	"sync"
	"syscall"
)

// Files are a certificate chain and its key, in PEM. They are safe for concurrent use.
type Files struct {
	cert, key string
	log       *slog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	tried   [2]version
}

// A version tells a file from what had its path before.
type version struct {
	inode          uint64
	size, modified int64
}

// Load reads the files for the first time.
func Load(cert, key string, log *slog.Logger) (*Files, error) {
	f := &Files{cert: cert, key: key, log: log}
	if err := f.read(); err != nil {
		return nil, err
	}
	return f, nil
}

// Get is a [tls.Config.GetCertificate]. While the files are unusable, as they
// are halfway through a renewal, it returns the last good certificate.
func (f *Files) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.versions() == f.tried {
		return f.current, nil
	}
	if err := f.read(); err != nil {
		f.log.Warn("keeping the old TLS certificate", "error", err)
	} else {
		f.log.Info("loaded a new TLS certificate")
	}
	return f.current, nil
}

func (f *Files) read() error {
	f.tried = f.versions()
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err == nil {
		f.current = &pair
	}
	return err
}

func (f *Files) versions() (versions [2]version) {
	for i, path := range []string{f.cert, f.key} {
		if info, err := os.Stat(path); err == nil {
			versions[i] = version{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
		}
	}
	return versions
}
