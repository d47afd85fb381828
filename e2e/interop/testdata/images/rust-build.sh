for proxy in cargo rustc; do
	ln -s rustup "$CARGO_HOME/bin/$proxy"
done
rustup default "$(ls "$RUSTUP_HOME/toolchains")"
cat >"$CARGO_HOME/config.toml" <<END
source.crates-io.replace-with = "mirror"
source.mirror.registry = "sparse+$REGISTRY/crates/"
END
cargo new --vcs none --lib /tmp/app
cd /tmp/app
echo 'held = "1"' >>Cargo.toml
cargo fetch
