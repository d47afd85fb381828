//go:build shells

package e2e

func init() {
	tabSetUps = append(tabSetUps,
		tabSetUp{[]string{"zsh", "--no-rcs"}, "autoload compinit; compinit -D -u; source <(coordinator completion zsh --)"},
		tabSetUp{[]string{"fish", "--no-config"}, "coordinator completion fish -- | source"})
}
