package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/internal/allow"
)

// pathFlags take paths, which in a config file start at the file's directory.
var pathFlags = []string{
	"data-dir", "tls-cert", "tls-key", "plugin", "mcp-config", "runner", "nats-creds", "nats-nkey", "nats-ca", "nats-cert", "nats-key",
}

// valueChecks are for flags that take any text and check it later, when its line is not known.
var valueChecks = map[string]func(string) error{
	"provider": checkProvider,
	"allow-host": func(text string) error {
		_, err := allow.New(splitWords(text), nil, nil)
		return err
	},
}

func configFlag() cli.Flag {
	return stringFlag("", "config", "read flags from the YAML `FILE`", new(string))
}

// readConfig gives the flags that neither the command line nor a variable has
// set their values from the file that --config names.
func readConfig(c *cli.Context) error {
	path := c.String("config")
	if path == "" {
		return nil
	}
	text, err := readText(c.Context, path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	if err := applyConfig(c, strings.TrimPrefix(text, byteOrderMark), filepath.Dir(path)); err != nil {
		return fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return nil
}

func applyConfig(c *cli.Context, text, dir string) error {
	entries, err := parseConfig(text)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for entry := range slices.Chunk(entries, 2) {
		key := entry[0]
		name := strings.ReplaceAll(strings.ToLower(strings.TrimLeft(key.Value, "-")), "_", "-")
		i := slices.IndexFunc(c.Command.Flags, func(f cli.Flag) bool { return f.Names()[0] == name })
		switch {
		case i < 0 && (strings.HasSuffix(name, "-key") || slices.Contains(natsVariables, env(name)[0])):
			return fmt.Errorf("line %d: there is no setting %q: credentials come only from the environment", key.Line, key.Value)
		case i < 0 || name == "config" || name == "help":
			return fmt.Errorf("line %d: there is no setting %q: `%s --help` lists the flags", key.Line, key.Value, c.Command.HelpName)
		case seen[name]:
			return fmt.Errorf("line %d: %s is given twice", key.Line, name)
		}
		if seen[name] = true; c.IsSet(name) {
			continue
		}
		for _, value := range configValues(c.Command.Flags[i], entry[1]) {
			if err := setFlag(c, c.Command.Flags[i], value, dir); err != nil {
				return fmt.Errorf("line %d: %s: %w", value.Line, name, err)
			}
		}
	}
	return nil
}

// parseConfig returns a file's keys and values, in turn.
func parseConfig(text string) ([]*yaml.Node, error) {
	var entries []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && !isNull(root) {
			return nil, fmt.Errorf(`line %d: write each setting as "name: value"`, root.Line)
		}
		entries = append(entries, root.Content...)
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// configValues returns a node for each time that the flag is given.
func configValues(flag cli.Flag, node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if _, repeats := flag.(*cli.StringSliceFlag); repeats && node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func setFlag(c *cli.Context, flag cli.Flag, node *yaml.Node, dir string) error {
	name := flag.Names()[0]
	_, isSwitch := flag.(*cli.BoolFlag)
	var text string
	switch {
	case node.Decode(&text) != nil:
		return errors.New("it takes one plain value here")
	case text == "":
		return nil // as with an empty variable
	case isSwitch:
		var on bool
		if yaml.Unmarshal([]byte(text), &on) != nil {
			return errors.New("it must be true or false")
		}
		text = strconv.FormatBool(on)
	case slices.Contains(pathFlags, name) && !filepath.IsAbs(text):
		text = filepath.Join(dir, text)
	case valueChecks[name] != nil:
		if err := valueChecks[name](text); err != nil {
			return err
		}
	}
	return c.Set(name, text)
}
