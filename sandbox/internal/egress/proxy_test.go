package egress

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/protocol"
)

func TestAnswers(t *testing.T) {
	hello := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(protocol.RefusalHeader, "forged") }
	plain, _ := origin(t, false, hello)
	secure, roots := origin(t, true, hello)
	notTLS := "https://" + named(plain.Listener)
	r := newRig(t, Config{RootCAs: roots}, plain.Listener, secure.Listener)
	for _, tt := range []struct {
		line    string
		status  int
		reason  string
		verdict bus.Verdict
	}{
		{"GET " + plain.URL, 200, "", bus.VerdictAllowed},
		{"GET " + secure.URL, 200, "", bus.VerdictAllowed},
		{"CONNECT " + named(secure.Listener), 200, "", bus.VerdictAllowed},
		{"GET http://other.test/", 403, "--allow-host", bus.VerdictDenied},
		{"CONNECT other.test:443", 403, "other.test", bus.VerdictDenied},
		{"GET /", 403, "proxy", bus.VerdictDenied},
		{"GET " + notTLS, 502, "TLS", bus.VerdictFailed},
	} {
		got, _ := r.send(t, tt.line)
		reason := got.header.Get(protocol.RefusalHeader)
		if got.status != tt.status || !strings.Contains(reason, tt.reason) || (reason == "") != (tt.reason == "") {
			t.Errorf("%s: got %d %q, want %d %q", tt.line, got.status, reason, tt.status, tt.reason)
		}
		if report := r.Drain(); !slices.ContainsFunc(report, func(e bus.Egress) bool { return e.Verdict == tt.verdict && e.Connections == 1 }) {
			t.Errorf("%s: reported %v, want %s", tt.line, report, tt.verdict)
		}
	}
}

func TestTunnelLetsServerSpeakFirstAndHalfCloses(t *testing.T) {
	l := listen(t)
	go func() {
		conn := must(l.Accept())
		defer conn.Close()
		must(io.WriteString(conn, "hi"))
		must(conn.Write(must(io.ReadAll(conn))))
	}()
	r := newRig(t, Config{}, l)
	_, conn := r.send(t, "CONNECT "+named(l))
	must(io.ReadFull(conn, make([]byte, 2)))
	if got, want := r.Drain(), []bus.Egress{{Host: named(l), Verdict: bus.VerdictAllowed, Connections: 1, Bytes: 2}}; !slices.Equal(got, want) {
		t.Errorf("while open: %v, want %v", got, want)
	}
	must(io.WriteString(conn, "echo"))
	must(0, closeWrite(conn))
	if got := string(must(io.ReadAll(conn))); got != "echo" {
		t.Errorf("read %q, want echo", got)
	}
	if got, want := r.Drain(), []bus.Egress{{Host: named(l), Verdict: bus.VerdictAllowed, Bytes: 8}}; !slices.Equal(got, want) {
		t.Errorf("afterwards: %v, want %v", got, want)
	}
}

func TestServerNameMustAgree(t *testing.T) {
	s, _ := origin(t, true, http.NotFound)
	name, ip := named(s.Listener), s.Listener.Addr().String()
	for _, secrets := range [][]Secret{nil, {{placeholder, value, name, ""}, {placeholder, value, ip, ""}}} {
		r := newRig(t, Config{Secrets: secrets}, s.Listener)
		for _, tt := range []struct {
			target, sni string
			ok          bool
		}{{name, "EXAMPLE.com", true}, {name, "other.test", false}, {name, "", false}, {ip, "", true}, {ip, "example.com", false}} {
			_, conn := r.send(t, "CONNECT "+tt.target)
			err := tls.Client(conn, &tls.Config{ServerName: tt.sni, InsecureSkipVerify: true}).Handshake()
			if (err == nil) != tt.ok {
				t.Errorf("%+v with %d secrets: %v", tt, len(secrets), err)
			}
		}
	}
}

func TestConnectionLimits(t *testing.T) {
	s, _ := origin(t, false, http.NotFound)
	for limit, granted := range map[int]int{3: 3, 0: maxOpen} {
		r := newRig(t, Config{MaxConnections: limit}, s.Listener)
		r.send(t, "CONNECT other.test:443")
		for i := range granted {
			if got, _ := r.send(t, "CONNECT "+named(s.Listener)); got.status != http.StatusOK {
				t.Fatalf("limit %d, connection %d: %v", limit, i, got)
			}
		}
		got, _ := r.send(t, "GET "+s.URL)
		if got.status != http.StatusTooManyRequests || !strings.Contains(got.header.Get(protocol.RefusalHeader), "--egress-connections") {
			t.Errorf("limit %d: %v", limit, got)
		}
		r.stop()
		r.serve(t)
		if got, _ := r.send(t, "GET "+s.URL); (got.status == http.StatusTooManyRequests) != (limit > 0) {
			t.Errorf("limit %d, served again: %v", limit, got)
		}
	}
}

func TestBytesAreCutMidStream(t *testing.T) {
	const limit = 100_000
	for _, secure := range []bool{false, true} {
		s, roots := origin(t, secure, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 10*limit)) })
		r := newRig(t, Config{MaxBytes: limit, RootCAs: roots}, s.Listener)
		res, err := r.client.Do(request("GET", strings.Replace(s.URL, "127.0.0.1", "example.com", 1)))
		must(0, err)
		if n, err := io.Copy(io.Discard, res.Body); err == nil || n > limit {
			t.Errorf("read %d bytes, %v", n, err)
		}
		res.Body.Close()
		if got := r.Drain(); len(got) != 1 || got[0].Verdict != bus.VerdictLimited || got[0].Bytes != limit {
			t.Errorf("reported %v", got)
		}
		if got, _ := r.send(t, "GET "+s.URL); !strings.Contains(got.header.Get(protocol.RefusalHeader), "--egress-bytes") {
			t.Errorf("afterwards: %v", got)
		}
	}
}

func TestFloodIsCoalesced(t *testing.T) {
	for hosts, want := range map[int]int{1: maxSeparate, 1000: maxNamed + 1} {
		l := &Meter{}
		for i := range 1000 {
			l.record(fmt.Sprint(i%hosts), bus.VerdictDenied)
		}
		report, total := l.Drain(), 0
		for _, e := range report {
			total += e.Connections
		}
		if len(report) != want || total != 1000 {
			t.Errorf("%d hosts: %d entries for %d connections", hosts, len(report), total)
		}
	}
}

func BenchmarkDownload(b *testing.B) {
	const size, piece = 200 << 20, 1 << 20
	s, _ := origin(b, false, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		zeros := make([]byte, piece)
		for range size / piece {
			_, _ = w.Write(zeros)
		}
	})
	r := newRig(b, Config{}, s.Listener)
	direct := &rig{addr: s.Listener.Addr().String()}
	for _, way := range []string{"direct", "plain", "tunnel"} {
		b.Run(way, func(b *testing.B) {
			b.SetBytes(size)
			buf := make([]byte, piece)
			for b.Loop() {
				var body io.Reader
				switch way {
				case "direct":
					_, body = direct.send(b, "GET /")
				case "plain":
					_, body = r.send(b, "GET "+s.URL)
				default:
					_, conn := r.send(b, "CONNECT "+direct.addr)
					must(0, request("GET", s.URL).Write(conn))
					body = conn
				}
				for range size / piece {
					must(io.ReadFull(body, buf))
				}
			}
		})
	}
}
