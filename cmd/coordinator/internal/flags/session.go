package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/sandbox"
)

const groupNetwork = "Network:"

func networkFlags(network *sandbox.Network) []cli.Flag {
	return []cli.Flag{
		listFlag(groupNetwork, "allow-host", "let the sandbox reach `HOST[:PORT]`, *.SUFFIX, or a set such as @pypi"),
		listFlag(groupNetwork, "secret", "let the sandbox use, but not read, your variable on one host (`NAME@HOST[:PORT][/HEADER]`)"),
		amountFlag(groupNetwork, "egress-connections", "allow `N` connections in all", "20000", &network.MaxConnections, parseCount),
		amountFlag(groupNetwork, "egress-bytes", "allow `SIZE` of traffic in all", "10g", &network.MaxBytes, parseSize),
		upstreamProxyFlag(network),
	}
}

// upstreamProxyFlag takes any text, which is checked later. A flag that refused
// its value would quote it, password and all.
func upstreamProxyFlag(network *sandbox.Network) cli.Flag {
	flag := stringFlag(groupNetwork, "upstream-proxy", "reach allowed hosts through the HTTP proxy at `URL`, or none", &network.UpstreamProxy)
	flag.DefaultText = "$HTTPS_PROXY and $HTTP_PROXY"
	return flag
}

// applyNetwork sets what the lists of networkFlags say.
func applyNetwork(c *cli.Context, network *sandbox.Network) error {
	network.AllowHosts = words(c, "allow-host")
	for _, entry := range words(c, "secret") {
		// An entry is never quoted, in case it is the secret itself.
		secret, ok := parseSecret(entry)
		if !ok {
			return errors.New("--secret takes NAME@HOST, such as GH_TOKEN@github.com, with the value in the variable NAME")
		}
		if secret.Value = variable(secret.Name); secret.Value == "" {
			return fmt.Errorf("--secret for %s: the name before the @ must be a variable that is set here", secret.Host)
		}
		network.Secrets = append(network.Secrets, secret)
	}
	return nil
}

// parseSecret reads NAME@HOST[:PORT][/HEADER].
func parseSecret(entry string) (secret sandbox.Secret, ok bool) {
	name, place, ok := strings.Cut(entry, "@")
	host, header, _ := strings.Cut(place, "/")
	return sandbox.Secret{Name: name, Host: host, Header: header}, ok && !strings.Contains(name, "=") && !strings.Contains(place, "://")
}

// words returns a repeatable flag's values, each of which may list several.
func words(c *cli.Context, flag string) []string {
	return splitWords(strings.Join(c.StringSlice(flag), " "))
}

func splitWords(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }
