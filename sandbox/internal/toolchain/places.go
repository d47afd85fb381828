package toolchain

// This file lists where systems and toolchains keep things. In a pattern, *
// stands for any part of one name.

// systemFolders are at the root. Most systems link all but usr into usr.
var systemFolders = []string{"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"}

// systemFiles are all of /etc that programs need: to be found and linked, to
// verify certificates, and to know the time zone and the system.
var systemFiles = []string{
	"alternatives", "ld.so.cache", "ld-musl-*.path",
	"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ca-certificates/extracted",
	"pki/tls/certs/ca-bundle.crt", "pki/ca-trust/extracted", "pki/java/cacerts", "crypto-policies/back-ends",
	"localtime", "os-release", "debian_version", "protocols", "services", "mime.types", "fonts",

	// Distributions move these out of the JDK and Maven, and link to them.
	"java*/security", "java*/jvm-*.cfg", "java*/logging.properties", "java*/jaxp.properties",
	"java/*/*/conf/security", "java/*/*/conf/logging.properties", "java/*/*/lib/security",
	"maven/m2.conf", "maven/logging",
}

// blankSystemFiles are in /etc too, but only have to exist.
var blankSystemFiles = []string{"ssl/openssl.cnf", "pki/tls/openssl.cnf"}

// systemInstallations are the folders under /usr that a tool takes for its home.
var systemInstallations = []string{
	".", "local", "local/*", "lib/jvm/*", "lib64/jvm/*", "lib/go", "lib/go-*", "lib/golang", "share/maven*", "share/gradle*",
}

// A manager keeps several versions of a toolchain in a folder of the user's.
type manager struct {
	variable string // names the folder
	home     string // the default folder, below $HOME or else $XDG_DATA_HOME
	data     bool   // whether it is below $XDG_DATA_HOME

	shown         []string // the parts that hold programs
	installations []string // the parts that are one version each
}

var managers = []manager{
	{
		variable: "PYENV_ROOT", home: ".pyenv",
		shown:         []string{"bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"},
		installations: []string{".", "versions/*"},
	},
	{
		variable: "RBENV_ROOT", home: ".rbenv",
		shown:         []string{"bin", "libexec", "rbenv.d", "shims", "version", "versions"},
		installations: []string{"versions/*"},
	},
	{
		variable: "ASDF_DATA_DIR", home: ".asdf",
		shown:         []string{"bin", "lib", "plugins", "shims", "installs"},
		installations: []string{"installs/*/*", "installs/golang/*/go"},
	},
	{variable: "MISE_DATA_DIR", home: "mise", data: true, shown: []string{"shims", "installs"}, installations: []string{"installs/*/*"}},
	{variable: "UV_PYTHON_INSTALL_DIR", home: "uv/python", data: true, shown: []string{"."}, installations: []string{"*"}},
	{variable: "RUSTUP_HOME", home: ".rustup", shown: []string{"settings.toml", "toolchains", "update-hashes"}, installations: []string{"toolchains/*"}},
	{variable: "SDKMAN_DIR", home: ".sdkman", shown: []string{"candidates"}, installations: []string{"candidates/*/*"}},
	{variable: "NVM_DIR", home: ".nvm", shown: []string{"versions"}, installations: []string{"versions/node/*"}},
	{variable: "FNM_DIR", home: "fnm", data: true, shown: []string{"node-versions"}, installations: []string{"node-versions/*/installation"}},
	{variable: "VOLTA_HOME", home: ".volta", shown: []string{"bin", "layout.v*", "tools"}, installations: []string{"tools/image/*/*"}},
	{variable: "PNPM_HOME", home: "pnpm", data: true, shown: []string{".tools", "global", "nodejs"}, installations: []string{"nodejs/*"}},
	{variable: "PYTHONUSERBASE", home: ".local", shown: []string{"lib/python*"}},
	{variable: "COREPACK_HOME", home: ".cache/node/corepack", shown: []string{"."}},
}

// passedVariables choose among the versions that a manager has.
var passedVariables = []string{"PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN"}

// installationVariables name an installation that the user has chosen.
var installationVariables = []string{"JAVA_HOME", "GOROOT", "MAVEN_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"}

// programs are looked for on the user's PATH. Others outside the system stay
// hidden, since people keep tokens in the scripts of ~/bin and ~/.local/bin.
var programs = []string{
	"bash", "sh", "git", "git-lfs", "gh", "rg", "jq", "curl", "make", "just", "task", "protoc", "mise", "asdf",
	"cc", "c++", "gcc", "g++", "clang", "clang++", "cmake", "ctest", "ninja", "meson", "zig",
	"go", "gofmt", "goimports", "golangci-lint", "gotestsum", "staticcheck",
	"python", "python3", "pip", "pip3", "pytest", "uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "tox", "nox", "ruff", "mypy",
	"node", "npm", "npx", "corepack", "pnpm", "yarn", "bun", "deno",
	"rustup", "cargo", "rustc", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver", "cargo-nextest",
	"java", "javac", "mvn", "gradle", "kotlinc", "ruby", "gem", "bundle", "php", "composer",
}

// homeMarks are found in a folder that one toolchain has to itself.
var homeMarks = []string{
	virtualenvMark, "conda-meta", "Cellar", "pkg/tool", "lib/cli.js",
	"lib/jvm.cfg", "boot/plexus-classworlds*", "lib/gradle-*.jar", "lib/kotlin-compiler.jar",
}

// prefixMarks are found in a folder that a toolchain was installed into, such as
// ~/.local, which may hold anything else. Of that, only prefixParts are shown.
var (
	prefixMarks = []string{"lib/python3*/os.py", "lib/node_modules", "include/node", "lib/rustlib", "lib/ruby", "lib/gcc", "lib/clang", "share/cmake*/Modules"}
	prefixParts = []string{
		"lib/*.so*", "lib/*.a", "lib/python3*", "lib/node_modules", "lib/rustlib", "lib/ruby", "lib/gcc", "lib/clang", "lib64", "libexec/gcc",
		"include", "share/cmake*", "bin/python3*", "bin/ld*", "bin/as", "bin/ar",
	}
)

const virtualenvMark = "pyvenv.cfg"

// projectMarks are found beside a virtualenv that belongs to one project.
var projectMarks = []string{".git", "pyproject.toml", "setup.py", "requirements.txt"}

// privateParts of an installation hold its configuration, which may have
// credentials, or other projects' packages.
var privateParts = []string{
	"etc", "conf", "var", "data", ".git", ".env", ".netrc", ".cargo",
	"npmrc", ".npmrc", ".yarnrc", ".yarnrc.yml",
	"lib/node_modules/npm/npmrc", "lib/node_modules/npm/.npmrc", "lib/node_modules_*/npm/npmrc", "share/nodejs/npm/npmrc", "share/npm/npmrc",
	"pip.conf", ".pypirc", "uv.toml", "share/pip/pip.conf", "lib/python*/distutils/distutils.cfg",
	"condarc", ".condarc", "condarc.d", ".mambarc", "envs", "pkgs", "conda-bld", "conda-meta",
	"pipx_metadata.json", "uv-receipt.toml", "bin/activate*", "bin/*activate", "src/*/.git",
	"init.d", "gradle.properties", "lib/net.properties", "jre/lib/net.properties", "jre/lib/management",
	"ssl/private", "pkg/mod", "packages/pkg", "lib/environment.d", "apache-maven-*.zip", goDefaults,

	// This is no secret, but it makes pip fail where pyenv's shims are read-only.
	"pyenv.d/exec/pip-rehash.bash",
}

// neededParts lie in private parts, but the JDK or Maven can't start without them.
var neededParts = []string{"conf/security", "conf/logging", "conf/logging.properties", "conf/jaxp.properties"}

// goDefaults is the file in which a Go installation names its proxy.
const goDefaults = "go.env"
