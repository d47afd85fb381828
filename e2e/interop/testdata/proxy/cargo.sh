mkdir src
echo 'fn main() { println!("{}", demo::GREETING) }' >src/main.rs
cat >Cargo.toml <<END
[package]
name = "project"
version = "0.1.0"
edition = "2021"

[dependencies]
demo = { version = "1", registry = "test" }
END
export CARGO_REGISTRIES_TEST_INDEX="sparse+$REGISTRY/crates/" CARGO_REGISTRIES_TEST_TOKEN="Bearer $TOKEN"
CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS=cargo:token CARGO_NET_RETRY=0 cargo run
