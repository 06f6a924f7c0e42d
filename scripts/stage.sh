# shellcheck shell=bash
# What the archive and the Debian packages have in common. Source it after tools.sh.

binary_to_package() {
  if [ -n "${SALT_RS:-}" ]; then
    realpath "$SALT_RS"
  else
    need_rust
    cargo build --locked --release --bin salt-rs >&2 && realpath "${CARGO_TARGET_DIR:-target}/release/salt-rs"
  fi
}

# stage BINARY PREFIX: fills PREFIX as /usr or /usr/local would be.
stage() {
  local share=$2/share
  mkdir -p "$share"/{bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d,man/man1,doc/salt-rs/examples}
  install -D "$1" "$2/bin/salt-rs"
  "$1" completions bash >"$share/bash-completion/completions/salt-rs"
  "$1" completions zsh >"$share/zsh/vendor-completions/_salt-rs"
  "$1" completions fish >"$share/fish/vendor_completions.d/salt-rs.fish"
  "$1" --man-pages "$share/man/man1"
  gzip -9n "$share"/man/man1/*
  cp -R README.md ARCHITECTURE.md LICENSE docs "$share/doc/salt-rs/"
  cp -R examples/fleet "$share/doc/salt-rs/examples/"
}
