package gateway

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/size"
)

const maxHead = 64 * size.KiB

// A head is the lines before an HTTP message's body, exactly as they were sent.
// The gateway passes bodies on unread, so it has no use for net/http's messages.
type head []string

// readHead reads up to and including an empty line. With an error, it returns
// what it has read.
func readHead(r *bufio.Reader) (head, error) {
	var h head
	var line []byte
	for total := 0; total < maxHead; {
		part, err := r.ReadSlice('\n')
		line, total = append(line, part...), total+len(part)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		h, line = append(h, string(line)), line[:0]
		if last := h[len(h)-1]; err != nil || last == "\r\n" || last == "\n" {
			return h, err
		}
	}
	return append(h, string(line)), fmt.Errorf("its headers are over %s", size.Format(maxHead))
}

func (h head) String() string { return strings.Join(h, "") }

// field returns the value of the first header with that name, or "".
func (h head) field(name string) string {
	for _, line := range h {
		if key, value, ok := strings.Cut(line, ":"); ok && strings.EqualFold(key, name) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// A request is the start of what a client sends to a proxy.
type request struct {
	method, target, version string
	url                     *url.URL // nil if target is malformed, which is for the node to say
	headers                 head
}

func readRequest(r *bufio.Reader) (request, error) {
	h, err := readHead(r)
	if err != nil {
		return request{}, err
	}
	words := strings.Fields(h[0])
	if len(words) != 3 {
		return request{}, errors.New("its first line is malformed")
	}
	req := request{method: words[0], target: words[1], version: words[2], headers: h[1 : len(h)-1]}
	if req.method == http.MethodConnect {
		req.url = &url.URL{Scheme: "http", Host: req.target}
	} else {
		req.url, _ = url.Parse(req.target)
	}
	return req, nil
}

// encode returns the request's head with the given target. It asks the server
// to close afterwards, since the client's next request may belong elsewhere.
func (r request) encode(target string) []byte {
	single := r.method != http.MethodConnect && r.headers.field("Upgrade") == ""
	out := fmt.Appendf(nil, "%s %s %s\r\n", r.method, target, r.version)
	for _, line := range r.headers {
		name, _, _ := strings.Cut(strings.ToLower(line), ":")
		if name != "proxy-connection" && (name != "connection" || !single) {
			out = append(out, line...)
		}
	}
	if single {
		out = append(out, "Connection: close\r\n"...)
	}
	return append(out, "\r\n"...)
}

// loopbackTargets returns the addresses in the sandbox that the request may mean.
func (r request) loopbackTargets() []netip.AddrPort {
	if r.url == nil || r.url.Scheme != "http" {
		return nil
	}
	port, err := strconv.ParseUint(cmp.Or(r.url.Port(), "80"), 10, 16)
	if err != nil {
		return nil
	}
	hosts := []string{r.url.Hostname()}
	if strings.EqualFold(hosts[0], "localhost") {
		hosts = []string{"127.0.0.1", "::1"}
	}
	var targets []netip.AddrPort
	for _, host := range hosts {
		// Servers print 0.0.0.0 as their address, and Linux takes it for loopback.
		if ip, err := netip.ParseAddr(host); err == nil && (ip.IsLoopback() || ip.IsUnspecified()) {
			targets = append(targets, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return targets
}
