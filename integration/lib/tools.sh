# shellcheck shell=bash
# Tools that Debian lacks, or ships only with a server. They go into the cache, and on the PATH.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/resizelet/tools
PATH=$PATH:$TOOLS/bin:$TOOLS/conda/bin

need_checkers() {
  if ! type -P buf grpcurl actionlint >/dev/null; then
    command -v micromamba >/dev/null || die "please install buf, grpcurl and actionlint; or micromamba, which then fetches them"
    step "Installing with micromamba, in $TOOLS: buf, grpcurl and actionlint"
    micromamba create --yes --quiet --prefix "$TOOLS/conda" --channel conda-forge buf grpcurl actionlint
  fi
  command -v promtool >/dev/null || unpack_promtool
}

# need_pip_tools FOLDER REQUIREMENTS
need_pip_tools() {
  ! cmp --quiet "$2" "$1/installed" || return 0
  python3 -c 'import ensurepip' 2>/dev/null || need /usr/share/doc/python3-venv=python3-venv
  step "Installing with pip, in $1: $(sed -n 's/==.*//p' "$2" | xargs)"
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --requirement "$2"
  cp "$2" "$1/installed"
}

# Only unpacked, since installing its package would start a Prometheus server.
unpack_promtool() (
  step "Unpacking promtool into $TOOLS"
  mkdir -p "$TOOLS/bin"
  cd "$(mktemp -d)" || exit
  trap 'rm -rf "$PWD"' EXIT
  as_root apt-get update -qq || true
  apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
  dpkg-deb --extract ./*.deb .
  install usr/bin/promtool "$TOOLS/bin"
)
