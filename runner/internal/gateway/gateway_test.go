package gateway

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve handles each connection to a new listener, and returns its address.
func serve(tb testing.TB, network, address string, handle func(net.Conn)) string {
	tb.Helper()
	listener, err := net.Listen(network, address)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handle(conn)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// echo answers only once the client has finished, so it needs a half-close.
func echo(head string) func(net.Conn) {
	return func(conn net.Conn) {
		got, _ := io.ReadAll(conn)
		_, _ = io.WriteString(conn, head+string(got))
	}
}

func open(tb testing.TB, node func(net.Conn), refused func(string)) string {
	tb.Helper()
	socket := filepath.Join(tb.TempDir(), "s")
	if node != nil {
		serve(tb, "unix", socket, node)
	}
	g, err := Listen("127.0.0.1:0", socket, refused)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(g.Close)
	return g.listener.Addr().String()
}

func send(tb testing.TB, address, request string) net.Conn {
	tb.Helper()
	conn, err := dial(tb.Context(), "tcp", address)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, request)
	_ = conn.CloseWrite()
	return conn
}

const (
	ok      = "HTTP/1.1 200 OK\r\n\r\nnode:"
	refusal = "HTTP/1.1 403 Forbidden\r\n" + protocol.RefusalHeader + ": not \x1b[2Jallowed\r\n\r\n"
	tunnel  = "CONNECT a.test:443 HTTP/1.1\r\n\r\nearly"
)

func TestRoutes(t *testing.T) {
	inside := serve(t, "tcp", "127.0.0.1:0", echo("inside:"))
	for _, c := range []struct {
		name                   string
		node                   func(net.Conn)
		request, want, refused string
	}{
		{"tunnel", echo(ok), tunnel, ok + tunnel, ""},
		{"one request", echo(ok), "POST http://a.test/ HTTP/1.1\r\nConnection: keep-alive\r\n\r\nb", ok + "POST http://a.test/ HTTP/1.1\r\nConnection: close\r\n\r\nb", ""},
		{"refusal of a client that has left", echo(refusal), tunnel, refusal, ""},
		{"inside", nil, "GET http://" + inside + "/a?b HTTP/1.1\r\n\r\n", "inside:GET /a?b HTTP/1.1\r\n", ""},
		{"tunnel inside", nil, "CONNECT " + inside + " HTTP/1.1\r\n\r\nearly", "HTTP/1.1 200 Connection established\r\n\r\ninside:early", ""},
		{"itself", echo(ok), "GET http://$SELF/ HTTP/1.1\r\n\r\n", ok, ""},
		{"no node", nil, tunnel, "HTTP/1.1 502", "not answering"},
		{"not HTTP", nil, "\r\n", "HTTP/1.1 400", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			lines := make(chan string, 1)
			address := open(t, c.node, func(line string) { lines <- line })
			got, _ := io.ReadAll(send(t, address, strings.ReplaceAll(c.request, "$SELF", address)))
			if !strings.HasPrefix(string(got), c.want) {
				t.Errorf("got %q, want it to start with %q", got, c.want)
			}
			close(lines)
			if line := <-lines; !strings.Contains(line, c.refused) || c.refused == "" && line != "" {
				t.Errorf("the refusal is %q, want %q", line, c.refused)
			}
		})
	}
}

func TestARefusalIsReportedBeforeItIsPassedOn(t *testing.T) {
	lines := make(chan string, 1)
	address := open(t, func(conn net.Conn) { _, _ = io.WriteString(conn, refusal) }, func(line string) { lines <- line })
	conn, err := dial(t.Context(), "tcp", address)
	expect.NoError(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, tunnel)
	got, err := readHead(bufio.NewReader(conn))
	expect.NoError(t, err)
	close(lines)
	if line := <-lines; got.String() != refusal || line != "not allowed" {
		t.Errorf("the client got %q, and the report is %q", got, line)
	}
}

func TestHeadsAreBounded(t *testing.T) {
	if _, err := readHead(bufio.NewReader(strings.NewReader(strings.Repeat("a", 2*maxHead) + "\n\n"))); err == nil {
		t.Error("an overlong head was accepted")
	}
}

func BenchmarkDownload(b *testing.B) {
	const chunks = 200
	chunk := make([]byte, 1<<20)
	source := func(conn net.Conn) {
		_, _ = io.Copy(io.Discard, conn)
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		for range chunks {
			_, _ = conn.Write(chunk)
		}
	}
	for name, address := range map[string]string{"direct": serve(b, "tcp", "127.0.0.1:0", source), "gateway": open(b, source, nil)} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(chunks * int64(len(chunk)))
			b.ReportAllocs()
			for b.Loop() {
				_, _ = io.Copy(io.Discard, send(b, address, "CONNECT a.test:443 HTTP/1.1\r\n\r\n"))
			}
		})
	}
}

// FuzzReadRequest checks that reading a head loses no byte, and that the server
// is sent a head that parses as the same request.
func FuzzReadRequest(f *testing.F) {
	f.Add("GET http://localhost:8080/a?b HTTP/1.1\r\nHost: x\r\nProxy-Connection: keep-alive\r\n\r\nbody")
	f.Add("CONNECT [::1]:443 HTTP/1.1\n\n")
	f.Add("GET http://0.0.0.0/ HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
	f.Add("\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		r := bufio.NewReaderSize(strings.NewReader(input), 16)
		h, _ := readHead(r) // It returns what it has read even with an error.
		if rest, err := io.ReadAll(r); err != nil || h.String()+string(rest) != input {
			t.Fatalf("got the head %q and the rest %q, %v", h, rest, err)
		}
		req, err := readRequest(bufio.NewReader(strings.NewReader(input)))
		if err != nil || len(input) > maxHead/2 {
			return
		}
		for _, target := range req.loopbackTargets() {
			if ip := target.Addr(); !ip.IsLoopback() && !ip.IsUnspecified() {
				t.Errorf("%s counts as inside the sandbox", target)
			}
		}
		encoded := bufio.NewReader(strings.NewReader(string(req.encode(req.target))))
		again, err := readRequest(encoded)
		if err != nil || again.method != req.method || again.target != req.target || encoded.Buffered() > 0 {
			t.Errorf("%+v is sent as %+v, %v", req, again, err)
		}
	})
}
