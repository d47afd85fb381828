package globals

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"time"
	"unicode/utf8"

	"github.com/dop251/goja"
	"github.com/nlnwa/whatwg-url/url"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth/berth/runner/internal/web"
)

// The functions here are the Go halves of the modules in js, which describe
// their types. A []byte parameter is a view of a Uint8Array, not a copy.

func (g *Globals) after(ms float64, run goja.Callable) {
	g.host.After(ms, func() {
		// Listeners' exceptions become rejections, so only an interruption
		// ends up here, and the host that caused it knows.
		_, _ = run(goja.Undefined())
	})
}

func (g *Globals) platformNatives() members {
	return members{
		"fillRandom": func(b []byte) { _, _ = rand.Read(b) }, // Read never fails.
		"now":        func() float64 { return float64(time.Since(g.started)) / float64(time.Millisecond) },
		"timeOrigin": float64(g.started.UnixMicro()) / 1000,
	}
}

func (g *Globals) fetchNatives() members {
	return members{
		"send": func(request goja.Value) *goja.Object {
			response, cancel := g.host.Fetch(request)
			return object(g.vm, members{"response": response, "cancel": cancel})
		},
		"toText":   web.Text,
		"toBase64": base64.StdEncoding.EncodeToString,
	}
}

func (g *Globals) urlNatives() members {
	return members{
		"parse": func(input string, base goja.Value) goja.Value {
			if defined(base) {
				return g.urlParts(url.ParseRef(base.String(), input))
			}
			return g.urlParts(url.Parse(input))
		},
		"update": func(href, part, value string) goja.Value {
			u, err := url.Parse(href)
			if err == nil {
				setURLPart(u, part, value)
			}
			return g.urlParts(u, err)
		},
		"quote": quote,
	}
}

// urlParts turns the outcome of parsing into an object, or null on failure.
func (g *Globals) urlParts(u *url.Url, err error) goja.Value {
	if err != nil {
		return goja.Null()
	}
	return object(g.vm, members{
		"href": u.Href(false), "protocol": u.Protocol(), "username": u.Username(), "password": u.Password(),
		"host": u.Host(), "hostname": u.Hostname(), "port": u.Port(),
		"pathname": u.Pathname(), "search": u.Search(), "hash": u.Hash(),
	})
}

func setURLPart(u *url.Url, part, value string) {
	map[string]func(string){
		"protocol": u.SetProtocol, "username": u.SetUsername, "password": u.SetPassword,
		"host": u.SetHost, "hostname": u.SetHostname, "port": u.SetPort,
		"pathname": u.SetPathname, "search": u.SetSearch, "hash": u.SetHash,
	}[part](value)
}

func (g *Globals) encodingNatives() members {
	return members{
		"encode": func(text string) goja.ArrayBuffer { return g.vm.NewArrayBuffer([]byte(text)) },
		"decode": func(input []byte, encoding string, final bool) *goja.Object {
			text, read, valid := decode(input, encoding, final)
			return object(g.vm, members{"text": text, "read": read, "valid": valid})
		},
		"toBase64": func(binary string) string {
			return base64.StdEncoding.EncodeToString(must(charmap.ISO8859_1.NewEncoder().Bytes([]byte(binary))))
		},
		"fromBase64": func(unpadded string) goja.Value {
			binary, err := base64.RawStdEncoding.DecodeString(unpadded)
			if err != nil {
				return goja.Null()
			}
			return g.vm.ToValue(string(must(charmap.ISO8859_1.NewDecoder().Bytes(binary))))
		},
	}
}

// decode converts input to text, with U+FFFD for what is not valid. Unless the
// input is final, a character that is cut off at its end stays unread.
func decode(input []byte, encoding string, final bool) (text string, read int, valid bool) {
	codec := unicode.UTF8
	switch encoding {
	case "windows-1252":
		return decodeWindows1252(input), len(input), true
	case "utf-16le":
		codec = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case "utf-16be":
		codec = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	// No byte grows beyond one U+FFFD, so the only error is the cut character.
	output := make([]byte, len(input)*utf8.RuneLen(utf8.RuneError))
	written, read, _ := codec.NewDecoder().Transform(output, input, final)
	output = output[:written]
	valid = !bytes.ContainsRune(output, utf8.RuneError) || bytes.Equal(must(codec.NewEncoder().Bytes(output)), input[:read])
	return string(output), read, valid
}

// decodeWindows1252 decodes what the web calls latin1, in which the bytes that
// the code page leaves out stand for themselves.
func decodeWindows1252(input []byte) string {
	text := make([]rune, len(input))
	for i, b := range input {
		if text[i] = charmap.Windows1252.DecodeByte(b); text[i] == utf8.RuneError {
			text[i] = rune(b)
		}
	}
	return string(text)
}
