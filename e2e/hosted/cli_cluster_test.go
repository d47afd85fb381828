package hosted

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

const cliNATSPassword = "the-password-of-nats"

// cliStartNATS starts a server that wants a password, and the certificate that it writes to dir.
func cliStartNATS(t *testing.T, dir string) (address string) {
	t.Helper()
	roots := cliWriteCertificate(t, dir)
	pair := got(tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))).in(t)
	s := got(natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: -1, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), Username: "berth", Password: cliNATSPassword,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert},
	})).in(t)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return s.Addr().String()
}

func cliStatus(t *testing.T, url string) int {
	t.Helper()
	resp, err := http.DefaultClient.Do(got(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)).in(t))
	must(t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestCLIClusterRefusals(t *testing.T) {
	u := cliNewUser(t, map[string]string{"c.yaml": "nats_password: x"})
	for line, want := range map[string]string{
		"node":                         "needs --nats",
		"node now --nats 127.0.0.1:1":  "no arguments",
		"node --nats ,":                "--nats needs a URL",
		"node --config c.yaml":         "only from the environment",
		"serve --no-node":              "--no-node needs --nats",
		"serve --nats-ca ca.pem":       "--nats-ca needs --nats",
		"serve --lease 1s":             "2s or more",
		"serve --nats http://[::1]:1/": "URL 1 must be like",
	} {
		u.refused(line, want)
	}
}

func TestCLICluster(t *testing.T) {
	dir := t.TempDir()
	address, config := cliStartNATS(t, dir), filepath.Join(dir, "berth.yaml")
	must(t, os.WriteFile(config, []byte("nats: [tls://"+address+"]\nnats-ca: cert.pem\nnats-cert: cert.pem\nnats-key: key.pem\npool: 0"), 0o600))
	env := []string{"BERTH_CONFIG=" + config, "BERTH_NATS_USER=berth", "BERTH_NATS_PASSWORD=" + cliNATSPassword, "BERTH_ADMIN_KEY=the-key-of-the-clusters-admin"}

	operator := cliNewUser(t, nil, env...)
	operator.refused("node --nats berth:wrong@"+address, "credentials are missing or wrong", address)
	operator.refused("serve --no-node --listen 127.0.0.1:0 --replicas 3", "replicas")

	// The first coordinator has a node of its own, and is alone when it stops.
	first := testbed.Serve(t, testbed.ServeOptions{Env: env})
	_, key := first.Tenant(t, client.NewTenant{Name: "acme"})
	u := apiServer{first}.user(t, key)
	session := u.session()
	u.bash(session, "echo first >>trail")
	if status := first.Terminate(); status != 0 || len(first.Containers(t)) > 0 {
		t.Fatalf("the status is %d, and the containers are %v", status, first.Containers(t))
	}
	if keys, _ := filepath.Glob(filepath.Join(first.DataDir, "*", "secret.key")); len(keys) > 0 {
		t.Errorf("a cluster's coordinator made %v", keys)
	}

	second := testbed.Serve(t, testbed.ServeOptions{Flags: []string{"--no-node"}, Env: append(env, "DOCKER_HOST=unix://"+filepath.Join(dir, "none"))})
	u = apiServer{second}.user(t, key)
	startNode := func(flags ...string) (node *cliProcess, id, url string) {
		// In this directory, its containers are removed with the coordinator's.
		node = operator.start(append([]string{"node", "--listen", "127.0.0.1:0", "--data-dir", second.DataDir}, flags...)...)
		node.shows("msg=joined")
		found := regexp.MustCompile(`(?s)url=(\S+).*msg=joined node=(\w+)`).FindStringSubmatch(node.stderr.String())
		testbed.Eventually(t, "all are ready", func() bool {
			return cliStatus(t, found[1]+"/readyz") == http.StatusOK && cliStatus(t, second.URL+"/readyz") == http.StatusOK
		})
		return node, found[2], found[1]
	}
	stop := func(node *cliProcess, status int) {
		t.Helper()
		must(t, node.Process.Signal(syscall.SIGTERM))
		if log := node.exits(status).stderr.String() + first.Log() + second.Log(); strings.Contains(log, cliNATSPassword) {
			t.Errorf("the password is in %s", log)
		}
	}

	node, id, _ := startNode("--drain-timeout", "0")
	if trail := u.bash(session, "echo second >>trail; touch /tmp/here; cat trail"); trail != "first\nsecond" || got(u.Session(u.ctx, session)).in(t).Node != id {
		t.Errorf("on the node, the session has %q", trail)
	}
	containers := second.Containers(t)
	stop(node, 0)

	node, again, url := startNode()
	u.bash(session, "test -e /tmp/here")
	if now := second.Containers(t); again != id || len(now) != 1 || now[0] != containers[0] {
		t.Errorf("a quick restart made node %s with %v into %s with %v", id, containers, again, now)
	}

	// With no coordinator to move its session, the node can't drain.
	second.Kill()
	must(t, node.Process.Signal(syscall.SIGTERM))
	node.shows("msg=draining")
	if healthy, ready := cliStatus(t, url+"/healthz"), cliStatus(t, url+"/readyz"); healthy != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("a draining node's probes give %d and %d", healthy, ready)
	}
	stop(node, -1)
	node = operator.start("node", "--data-dir", second.DataDir, "--drain-timeout", "100ms")
	node.shows("msg=joined")
	stop(node, 1)
	contains(t, node.stderr.String(), "--drain-timeout has passed", "1 of its sessions")
}
