// Package sandboxenv names the variables and folders by which a node tells a
// runner what kind of sandbox it is in.
package sandboxenv

// The variables that a node sets for commands.
const (
	// AllowedHosts has the rules of the sandbox's proxy, separated by spaces.
	// It is unset if nothing is allowed.
	AllowedHosts = "BERTH_ALLOWED_HOSTS"

	// HostPath is the workspace's path on the host. It is set only if the
	// sandbox has the workspace at that path too.
	HostPath = "BERTH_HOST_PATH"

	// Toolchain is [HostToolchain] if the sandbox's programs are the host's.
	// It is unset if they are an image's.
	Toolchain = "BERTH_SANDBOX_TOOLCHAIN"
)

// HostToolchain is the one value of [Toolchain].
const HostToolchain = "host"

// CacheDir is a writable folder that a project's local sessions share. A hosted
// session has none.
const CacheDir = "/cache"

// The folders of [CacheDir] in which package managers keep their downloads. A
// node may put links to the host's downloads there.
const (
	GoModCache = "go-mod" // GOMODCACHE
	CargoHome  = "cargo"  // CARGO_HOME
	NpmCache   = "npm"    // npm's cache setting
	MavenRepo  = "maven"  // Maven's local repository
)
