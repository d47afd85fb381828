package gateway

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth/berth/bus"
)

// RootsVariable names the file of certificates that most programs trust.
const RootsVariable = "SSL_CERT_FILE"

var (
	bundlePath = filepath.Join(bus.StateDir, "ca-bundle.pem")

	bundleVariables = []string{
		RootsVariable, "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
		"GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS",
	}

	// systemRoots are where Debian and Alpine, Fedora, and SUSE keep their roots.
	systemRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}
)

// Environ returns the variables that make programs use the gateway. If the
// proxy has a certificate, it writes a bundle with which they trust that too.
func Environ() (map[string]string, error) {
	const proxy = "http://" + Address
	env := map[string]string{
		"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost",
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost",
	}
	certificate, err := os.ReadFile(bus.CAPath)
	if errors.Is(err, fs.ErrNotExist) {
		return env, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the proxy's certificate: %w", err)
	}
	bundle := bundlePath
	if replace(bundle, slices.Concat(imageRoots(), []byte("\n"), certificate)) != nil {
		bundle = bus.CAPath // a sandbox with a full disk must still start, to be cleared
	}
	for _, name := range bundleVariables {
		env[name] = bundle
	}
	return env, nil
}

// imageRoots returns the certificates that the image trusts, if it has any.
func imageRoots() []byte {
	for _, path := range append([]string{os.Getenv(RootsVariable)}, systemRoots...) {
		if roots, err := os.ReadFile(path); err == nil {
			return roots
		}
	}
	return nil
}

// replace writes a file without opening what a command may have left at path.
func replace(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".bundle-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
