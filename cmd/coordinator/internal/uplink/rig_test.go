package uplink

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/port"
	"github.com/berth/berth/internal/testbed"
)

var must = expect.NoError

// save writes a file as Windows would, and returns its path.
func save(t *testing.T, content []byte) string {
	t.Helper()
	return savePlain(t, "\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n"))
}

func savePlain(t *testing.T, content string) string {
	t.Helper()
	return filepath.Join(testbed.Workspace(t, map[string]string{"file": content}), "file")
}

// certify returns a certificate for 127.0.0.1 that is its own authority, and its key.
func certify(t *testing.T) (cert, key []byte) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

// serve starts a NATS server with JetStream, unless conf turns that off. An empty address is any.
func serve(t *testing.T, address, conf string) *server.Server {
	t.Helper()
	opts, err := server.ProcessConfigFile(savePlain(t, `jetstream: true, listen: "`+cmp.Or(address, "127.0.0.1:-1")+"\"\n"+conf))
	must(t, err)
	opts.StoreDir, opts.NoSigs = t.TempDir(), true
	s, err := server.NewServer(opts)
	must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return s
}

// vacant returns an address on which nothing listens, until the test starts a server there.
func vacant(t *testing.T) string {
	t.Helper()
	return port.ForTest(t).String()
}

// A journal is a log that can be read while it is written.
type journal string

func newJournal(t *testing.T) (journal, *slog.Logger) {
	t.Helper()
	file, err := os.Create(savePlain(t, ""))
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return journal(file.Name()), slog.New(slog.NewTextHandler(file, nil))
}

func (j journal) text() string {
	data, _ := os.ReadFile(string(j))
	return string(data)
}

func (j journal) await(t *testing.T, text string) {
	t.Helper()
	testbed.Eventually(t, "the log has "+text, func() bool { return strings.Contains(j.text(), text) })
}

func dial(t *testing.T, config Config, log *slog.Logger) (*nats.Conn, error) {
	t.Helper()
	d, err := New(config, log)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, err := d.Dial(ctx, "test")
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

// relay returns an address that leads to target until freeze is called. Its
// connections then stay open and carry nothing, like those of a paused server.
func relay(t *testing.T, target string) (address string, freeze func()) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	thawed, freeze := context.WithCancel(t.Context())
	var carriers sync.WaitGroup
	carry := func(to, from net.Conn) {
		context.AfterFunc(t.Context(), func() { from.Close() })
		for buf := make([]byte, 4096); ; {
			n, err := from.Read(buf)
			if err != nil || thawed.Err() != nil {
				return
			}
			_, _ = to.Write(buf[:n]) // the other direction's read fails too
		}
	}
	carriers.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", target); err == nil {
				carriers.Go(func() { carry(near, far) })
				carriers.Go(func() { carry(far, near) })
			}
		}
	})
	t.Cleanup(func() { listener.Close(); carriers.Wait() })
	return listener.Addr().String(), freeze
}
