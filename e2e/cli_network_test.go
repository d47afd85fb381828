package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestCLINetworkFlagsWorkTogether(t *testing.T) {
	passwords := make(chan string, 8)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, ok := r.BasicAuth(); {
		case r.URL.Path == "/large":
			_, _ = w.Write(make([]byte, 4<<20)) // the proxy hangs up
		case ok:
			passwords <- password
			http.NotFound(w, r)
		default:
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer site.Close()
	host := site.Listener.Addr().String()
	local := strings.Replace(host, "127.0.0.1", "localhost", 1)

	u := cliNewUser(t, map[string]string{"s.js": `return bash("git config user.name; git clone -q http://` + host + `/r; curl -so /dev/null -w 'got %{http_code}' ` + local + `/large; true")`})
	u.env = append(u.env, "KEY=for-the-header", "TOKEN=for-the-clone")
	p := u.run(0, "exec", "s.js", "--secret", "KEY@"+host+"/X-Key", "--secret", "TOKEN@"+host, "--allow-host", local, "--egress-bytes", "1m",
		"--env", "GIT_CONFIG_COUNT=1", "--env", "GIT_CONFIG_KEY_0=user.name", "--env", "GIT_CONFIG_VALUE_0=Mine")
	cliContains(t, p.stdout.String(), "Mine\n", "got 200", "--egress-bytes")
	if len(passwords) == 0 || <-passwords != "for-the-clone" {
		t.Errorf("Git did not send its own secret:\n%s", p.stdout.String())
	}
}

func TestCLIRefusesUnsafeNetworkFlags(t *testing.T) {
	u := cliNewUser(t, map[string]string{"s.js": "return 1"})
	u.env = append(u.env, "TOKEN=hunter2-value")
	for want, flags := range map[string]string{
		"NAME@HOST":                   "--secret TOKEN=hunter2-value@git.test",
		"a variable that is set":      "--secret ABSENT@git.test",
		"would show the sandbox":      "--secret TOKEN@git.test --env TOKEN",
		"--env OTHER would show":      "--secret TOKEN@git.test --env OTHER=x-hunter2-value",
		"secret TOKEN needs one host": "--secret TOKEN@*.git.test",
		"--allow-host":                "--allow-host *",
	} {
		said := u.run(2, append([]string{"exec", "s.js"}, strings.Fields(flags)...)...).stderr.String()
		if !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s gave %q, want %q and no secret", flags, said, want)
		}
	}
}
