package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/berth/berth/internal/allow"
)

// A memoryConn reads from one buffer, and writes to another.
type memoryConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *memoryConn) Read(b []byte) (int, error)    { return c.in.Read(b) }
func (c *memoryConn) Write(b []byte) (int, error)   { return c.out.Write(b) }
func (*memoryConn) SetReadDeadline(time.Time) error { return nil }

func clientHello(serverName string) []byte {
	conn := &memoryConn{in: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: serverName}).Handshake() // It fails after the hello.
	return conn.out.Bytes()
}

// A tunnel's first bytes pass unchanged or not at all, and TLS passes only if
// it is found to be TLS.
func FuzzScreen(f *testing.F) {
	hello := clientHello("example.com")
	for _, seed := range [][]byte{
		hello, hello[:len(hello)/2], clientHello("other.example"), append([]byte{recordAlert, 3, 1, 0, 2, 1, 0}, hello...),
		[]byte("GET / HTTP/1.1\r\n\r\n"), {recordHandshake}, {},
	} {
		f.Add(seed)
	}
	target := must(allow.ParseTarget("example.com", 443))
	f.Fuzz(func(t *testing.T, input []byte) {
		client := &memoryConn{in: bytes.NewReader(input)}
		screened, secure, err := screen(client, target)
		if client.out.Len() > 0 {
			t.Errorf("the client was sent %q", &client.out)
		}
		if isTLS := len(input) > 0 && (input[0] == recordHandshake || input[0] == recordAlert); secure != isTLS {
			t.Errorf("secure is %t", secure)
		}
		if err != nil {
			return
		}
		if got := must(io.ReadAll(screened)); !bytes.Equal(got, input) {
			t.Errorf("the server would get %q", got)
		}
	})
}

// Swapping agrees with the standard library, however the stream is split.
func FuzzSwap(f *testing.F) {
	f.Add("Bearer placeholder, placeholder", "placeholder", "place")
	f.Add("aaab", "aab", "aa")
	f.Add("abab", "ba", "abc")
	f.Add("", "a", "a")
	f.Fuzz(func(t *testing.T, text, long, short string) {
		if short == "" || len(long) < len(short) {
			return
		}
		ss := swaps{}.with(long, "<long>").with(short, "<short>")
		want := strings.NewReplacer(long, "<long>", short, "<short>").Replace(text)
		streamed := must(io.ReadAll(newSwapReader(iotest.OneByteReader(strings.NewReader(text)), ss)))
		if whole := ss.replace(text); whole != want || string(streamed) != want {
			t.Errorf("got %q whole and %q streamed, want %q", whole, streamed, want)
		}
	})
}
