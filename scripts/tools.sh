# shellcheck shell=bash
# Finds or installs the programs that the tests, the lints and the benchmark need. Source it.

tools_dir=${SALT_RS_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/salt-rs-tools}

have() { command -v "$1" >/dev/null; }

missing() {
  echo "error: $1" >&2
  exit 1
}

# Debian's packages, if that takes no password.
apt_install() {
  local sudo=()
  have apt-get || return 1
  if [ "$(id -u)" != 0 ]; then
    sudo -n true 2>/dev/null || return 1
    sudo=(sudo)
  fi
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
}

# conda_install NAME [VERSION [FLAG...]]
conda_install() {
  local client
  for client in micromamba mamba conda; do
    if have "$client"; then
      "$client" create -y -q -p "$tools_dir/$1" --override-channels -c conda-forge "$1${2:+=$2}" "${@:3}"
      return
    fi
  done
  return 1
}

# need_program NAME [DEBIAN_PACKAGE [CONDA_PACKAGE]]: leaves NAME on PATH.
need_program() {
  PATH=$PATH:$tools_dir/${3:-$1}/bin
  if type -P "$1" >/dev/null; then return; fi
  echo "Installing $1" >&2
  { [ -n "${2:-}" ] && apt_install "$2" >&2; } || conda_install "${3:-$1}" >&2 ||
    missing "$1 is not on PATH. Install it${2:+ (apt-get install $2)}, or install micromamba and run this again."
}

# need_venv NAME REQUIREMENT...: leaves a Python environment in $tools_dir/NAME.
need_venv() {
  local venv=$tools_dir/$1 python=${PYTHON:-python3}
  shift
  if [ "$(cat "$venv/installed" 2>/dev/null)" = "$*" ]; then return; fi
  echo "Installing $*" >&2
  have "$python" || missing "$python is not on PATH. Install Python 3.11, or name it in PYTHON."
  "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv >&2 ||
    missing "$python has no venv module (apt-get install python3-venv)."
  { "$python" -m venv --clear "$venv" && "$venv/bin/pip" install -q "$@" >&2; } ||
    missing "cannot install $* with $python. Python 3.11 is known to work; name it in PYTHON."
  echo "$*" >"$venv/installed"
}

need_cargo() {
  have cargo || missing "cargo is not on PATH. Install Rust 1.95 or later."
  have cc || apt_install build-essential >&2 || missing "there is no C compiler (apt-get install build-essential)."
}

need_rust() {
  need_cargo
  need_openssl
}

need_openssl() {
  if [ -n "${OPENSSL_DIR:-}" ] || pkg-config --exists openssl 2>/dev/null; then return; fi
  echo "Installing OpenSSL's headers" >&2
  if apt_install libssl-dev >&2 && apt_install pkg-config >&2; then return; fi
  [ -d "$tools_dir/openssl/include" ] || conda_install openssl 3 >&2 ||
    missing "OpenSSL's headers are missing (apt-get install libssl-dev pkg-config)."
  export OPENSSL_DIR=$tools_dir/openssl RUSTFLAGS="${RUSTFLAGS:-} -C link-arg=-Wl,-rpath,$tools_dir/openssl/lib"
}

need_cargo_deny() {
  local version=0.19.0
  PATH=$PATH:$tools_dir/cargo-deny/bin
  if have cargo-deny; then return; fi
  echo "Installing cargo-deny" >&2
  conda_install cargo-deny "$version" >&2 ||
    cargo install --locked --root "$tools_dir/cargo-deny" "cargo-deny@$version" >&2 ||
    missing "cannot install cargo-deny $version."
}

need_servers() {
  need_program redis-server redis-server
  need_program consul
  # Debian keeps these servers off the PATH of an ordinary user.
  PATH=$PATH:/usr/sbin
  have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql >&2 || true
  for folder in /usr/lib/postgresql/*/bin; do PATH=$folder:$PATH; done
  need_program initdb postgresql postgresql
  need_program mariadbd mariadb-server mariadb
}

need_salt_3008() {
  need_venv salt-3008 salt==3008.4 redis python-consul pymysql python-etcd
  export SALT_3008_VENV=$tools_dir/salt-3008
}
