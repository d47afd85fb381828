# The registry is named only by the image's config.toml. The image has no
# linker, so the greetings are read from a library.
cargo init --vcs none --lib --name app
echo 'held = "1"' >>Cargo.toml
cargo fetch --offline
echo 'fetched = "1"' >>Cargo.toml
echo 'pub static GREETINGS: [&str; 2] = [held::GREETING, fetched::GREETING];' >src/lib.rs
cargo build
grep -aoE 'hello from (held|fetched)' target/debug/libapp.rlib

# This writes to rustup's home.
rustup override set "$(ls "$RUSTUP_HOME/toolchains")"
cargo --version
