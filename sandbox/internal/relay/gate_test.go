package relay

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
)

// Whatever a sandbox sends, the server gets nothing unless its token is admitted,
// and never gets the sandbox's own first line.
func FuzzHandshake(f *testing.F) {
	for _, seed := range []string{
		"CONNECT {\"auth_token\":\"runner\"}\r\nPING\r\n",
		"CONNECT {\"auth_token\":\"runner\",\"user\":\"root\",\"headers\":true}\nCONNECT {}\r\n",
		"CONNECT {\"auth_token\":\"runner\",\"AUTH_TOKEN\":\"other\"}\r\n",
		"CONNECT {\"auth_token\":\"runner\"}\rPUB a 0\r\n",
		"CONNECT {\"auth_token\":7}\r\n", "CONNECT {}\r\n", "CONNECT null\n", "PING\r\n", "\n", "",
		"CONNECT {\"auth_token\":\"runner\"" + strings.Repeat(" ", 5000) + "}\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		const connect = "CONNECT ours\r\n"
		asked, admitted := 0, false
		got, _ := io.ReadAll(&handshakeReader{
			client: bufio.NewReader(bytes.NewReader(input)), connect: []byte(connect),
			admit: func(token string) bool {
				asked, admitted = asked+1, token == "runner"
				return admitted
			},
		})
		want := ""
		if _, rest, _ := bytes.Cut(input, []byte("\n")); admitted {
			want = connect + string(rest)
		}
		if string(got) != want || asked > 1 {
			t.Errorf("after %d admissions, the server got %q, want %q", asked, got, want)
		}
	})
}
