package servecmd

import (
	"crypto/tls"
	"log/slog"
	"os"
	"sync"
	"syscall"
)

// certificateFiles are a certificate chain and its key, in PEM. They are safe for concurrent use.
type certificateFiles struct {
	cert, key string
	log       *slog.Logger

	mu      sync.Mutex
	current *tls.Certificate
	tried   [2]fileVersion
}

// A fileVersion identifies a file's content, so that a rewritten or replaced file is noticed.
type fileVersion struct {
	inode          uint64
	size, modified int64
}

// loadCertificate reads the files for the first time.
func loadCertificate(cert, key string, log *slog.Logger) (*certificateFiles, error) {
	f := &certificateFiles{cert: cert, key: key, log: log}
	if err := f.read(); err != nil {
		return nil, err
	}
	return f, nil
}

// get is a [tls.Config.GetCertificate]. While the files are unusable, as they
// are halfway through a renewal, it returns the last good certificate.
func (f *certificateFiles) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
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

func (f *certificateFiles) read() error {
	f.tried = f.versions()
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err == nil {
		f.current = &pair
	}
	return err
}

func (f *certificateFiles) versions() (versions [2]fileVersion) {
	for i, path := range []string{f.cert, f.key} {
		if info, err := os.Stat(path); err == nil {
			versions[i] = fileVersion{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
		}
	}
	return versions
}
