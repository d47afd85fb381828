package sandbox

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/egress"
)

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Network says what a sandbox may reach through its proxy. The zero value
// allows nothing.
type Network struct {
	// AllowHosts takes "host", "host:port", "*.suffix", and named sets such as
	// "@pypi". A private or loopback address must be listed itself, with its port.
	AllowHosts []string

	Secrets []Secret

	// MaxConnections and MaxBytes bound a session while it is open. The defaults
	// are 20,000 and 10 GiB.
	MaxConnections int
	MaxBytes       int64

	// UpstreamProxy is the URL of an HTTP or HTTPS proxy, such as a company's,
	// through which allowed hosts are reached, or "none". The default is this
	// process's HTTPS_PROXY and HTTP_PROXY. Its NO_PROXY applies in either case.
	// The sandbox never sees a user and password in the URL.
	UpstreamProxy string

	// Resolver looks up allowed names. Nil means the host's.
	Resolver interface {
		LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	}

	// RootCAs verify the hosts whose HTTPS the proxy reads, such as those of
	// secrets, and an upstream proxy that speaks HTTPS. Nil means the host's.
	RootCAs *x509.CertPool
}

// A Secret is a credential that the sandbox can use and never read. Its
// variable holds a placeholder, which the proxy replaces on the way to one host.
type Secret struct {
	Name  string // of the variable
	Value string

	// Host is "host", for HTTPS, or "host:port". It is thereby allowed.
	Host string

	// Header, if set, is where to put the value in besides Authorization.
	Header string
}

// An Egress is one session's way out. It outlasts the session's containers, and
// so do its limits.
type Egress struct {
	proxy   *egress.Proxy
	network Network
	rules   []string // the network's, and one for each secret's host
}

// NewEgress checks a network's rules, and prepares its proxy.
func NewEgress(network Network) (*Egress, error) { return newEgress(network, nil, nil) }

// newEgress makes a ledger and an authority where it is given none.
func newEgress(network Network, ledger *egress.Ledger, authority *egress.Authority) (*Egress, error) {
	if network.MaxConnections < 0 || network.MaxBytes < 0 {
		return nil, errors.New("--egress-connections and --egress-bytes can't be negative")
	}
	e := &Egress{network: network, rules: slices.Clone(network.AllowHosts)}
	config := egress.Config{
		RootCAs:        network.RootCAs,
		MaxConnections: cmp.Or(network.MaxConnections, 20_000),
		MaxBytes:       cmp.Or(network.MaxBytes, 10*size.GiB),
		Ledger:         ledger,
		Authority:      authority,
	}
	for _, secret := range network.Secrets {
		target, err := allow.ParseTarget(secret.Host, 443)
		switch {
		case !variableName.MatchString(secret.Name):
			return nil, errors.New("a secret's name must be that of an environment variable")
		case err != nil:
			return nil, fmt.Errorf("secret %s needs one host, as host or host:port: %w", secret.Name, err)
		case secret.Value == "":
			return nil, fmt.Errorf("secret %s is empty", secret.Name)
		}
		config.Secrets = append(config.Secrets, egress.Secret{
			Placeholder: placeholder(secret), Value: secret.Value, Host: secret.Host, Header: secret.Header,
		})
		e.rules = append(e.rules, target.String())
	}

	var err error
	config.Upstream, err = egress.NewUpstream(network.UpstreamProxy)
	if err != nil {
		return nil, err
	}
	config.Allow, err = allow.New(e.rules, network.Resolver, nil)
	if err != nil {
		return nil, err
	}
	if e.proxy, err = egress.New(config); err != nil {
		return nil, err
	}
	return e, nil
}

// Env returns the variables for commands: the user's, the list of allowed hosts,
// and those that give commands their placeholders. It refuses any that would
// give a secret away.
func (e *Egress) Env(user map[string]string) (map[string]string, error) {
	env := map[string]string{}
	if slices.ContainsFunc(e.network.AllowHosts, func(rule string) bool { return strings.Contains(strings.ToLower(rule), "localhost:") }) {
		env["no_proxy"], env["NO_PROXY"] = "", "" // or the rule would never be asked
	}
	maps.Copy(env, user)
	delete(env, sandboxenv.AllowedHosts)
	if len(e.rules) > 0 {
		env[sandboxenv.AllowedHosts] = e.allowedHosts()
	}
	for _, secret := range e.network.Secrets {
		for name, value := range user {
			if name == secret.Name || strings.Contains(value, secret.Value) {
				return nil, fmt.Errorf("--env %s would show the sandbox the secret %s: leave it out", name, secret.Name)
			}
		}
		env[secret.Name] = placeholder(secret)
	}

	// Git takes the first helper's answer, so secrets for other headers go last.
	secrets := slices.Clone(e.network.Secrets)
	slices.SortStableFunc(secrets, func(a, b Secret) int { return cmp.Compare(min(len(a.Header), 1), min(len(b.Header), 1)) })
	for _, secret := range secrets {
		offerToGit(env, secret)
	}
	return env, nil
}

// allowedHosts returns the value of [sandboxenv.AllowedHosts], which has each rule once.
func (e *Egress) allowedHosts() string {
	var shown []string
	for _, rule := range e.rules {
		rule = allow.Display(rule)
		if !slices.Contains(shown, rule) {
			shown = append(shown, rule)
		}
	}
	return strings.Join(shown, " ")
}

func placeholder(secret Secret) string { return "berth-secret-" + secret.Name + "-placeholder" }

// offerToGit adds a credential helper after any settings in env, so that a plain
// `git clone` sends the placeholder when the secret's host asks for a password.
func offerToGit(env map[string]string, secret Secret) {
	count, _ := strconv.Atoi(env["GIT_CONFIG_COUNT"])
	n := strconv.Itoa(count)
	env["GIT_CONFIG_COUNT"] = strconv.Itoa(count + 1)
	env["GIT_CONFIG_KEY_"+n] = "credential." + strings.TrimSuffix(secret.Host, ":443") + ".helper"
	env["GIT_CONFIG_VALUE_"+n] = `!f() { echo username=x-access-token; echo "password=$` + secret.Name + `"; }; f`
}

// Drain returns the connections since it was last called.
func (e *Egress) Drain() []bus.Egress { return e.proxy.Drain() }
