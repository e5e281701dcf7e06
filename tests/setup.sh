#!/usr/bin/env bash
# Gets what the tests need, under .venv/ and without root unless it says so.
#   setup.sh servers          the Pushgateway, Prometheus, promtool and VictoriaMetrics
#   setup.sh env NAME LIST    an environment with the package and tests/requirements/LIST.txt;
#                             a fourth argument is the Python version that it must have
#   setup.sh frameworks       the environment "frameworks313": Python 3.13 and frameworks.txt
#   setup.sh newest           the environment "newest": 3.13 and full.txt without its versions
#   setup.sh actionlint       the checker of .github/workflows, from conda-forge
#   setup.sh alertmanager     Alertmanager; this needs root, to put two files in /usr/share
#   setup.sh javascript       Biome and TypeScript, which check the page's code, from conda-forge
#   setup.sh chromium         Debian's Chromium, for the page's tests; this needs root
#   setup.sh kubernetes       kube-apiserver, kubectl and etcd, from conda-forge
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$PWD/.venv/servers/bin
has() { PATH=$PATH:$bin command -v "$@" >/dev/null; }

# Unpacks Debian packages into $work/root. With package lists of our own and no installation, that
# needs no root and starts no service.
unpack() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/lists/partial" "$work/cache" "$bin"
  local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update || true # One unreachable source does not matter if ours is there.
  (cd "$work" && "${apt[@]}" download "$@")
  for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/root"; done
}

servers() {
  local wanted=()
  has prometheus-pushgateway || has pushgateway || wanted+=(prometheus-pushgateway)
  { has prometheus && has promtool; } || wanted+=(prometheus)
  has victoria-metrics || wanted+=(victoria-metrics)
  [ ${#wanted[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Install these and put their programs on PATH: ${wanted[*]}" >&2
    echo "See https://prometheus.io/download/ and https://docs.victoriametrics.com/" >&2
    return 1
  fi
  unpack "${wanted[@]}"
  for program in prometheus-pushgateway prometheus promtool victoria-metrics; do
    if [ -f "$work/root/usr/bin/$program" ]; then mv "$work/root/usr/bin/$program" "$bin"; fi
  done
}

get_alertmanager() {
  # Debian's build does not start without its templates in this folder.
  local templates=/usr/share/prometheus/alertmanager
  if has alertmanager || { has prometheus-alertmanager && [ -d $templates ]; }; then
    return
  elif has apt-get && [ -w /usr/share ]; then
    unpack prometheus-alertmanager
    install -D -m 644 -t $templates "$work/root$templates"/*.tmpl
    mv "$work/root/usr/bin/prometheus-alertmanager" "$bin"
  else
    echo "Alertmanager is missing, so its test is skipped. Getting it here needs apt-get and root." >&2
    echo "Install prometheus-alertmanager, or put alertmanager from prometheus.io on PATH." >&2
    [ -z "${CI:-}" ]
  fi
}

from_conda_forge() {
  micromamba create -qy -p "$PWD/.venv/$1" --override-channels -c conda-forge "${@:2}" >&2
}

kubernetes() {
  if [ -d .venv/kubernetes/bin ] || { has kube-apiserver && has kubectl && has etcd; }; then
    return
  elif has micromamba; then
    from_conda_forge kubernetes kubernetes-server kubernetes-client etcd
  else
    echo "Put kube-apiserver, kubectl and etcd on PATH, or install micromamba." >&2
    return 1
  fi
}

get_actionlint() {
  if [ -x .venv/actionlint/bin/actionlint ]; then
    return
  elif command -v micromamba >/dev/null; then
    from_conda_forge actionlint actionlint
  else
    echo "actionlint is missing, so the workflows are not checked. Install micromamba." >&2
    [ -z "${CI:-}" ]
  fi
}

get_javascript() {
  if [ -x .venv/javascript/bin/biome ]; then
    return
  elif has micromamba; then
    from_conda_forge javascript biome=2.4 typescript=5.9
  else
    echo "Biome and TypeScript are missing, so the JavaScript is not checked. Install micromamba." >&2
    [ -z "${CI:-}" ]
  fi
}

get_chromium() {
  if has chromium || has chromium-browser || has google-chrome; then
    return
  elif has apt-get && [ -w /usr/share ]; then
    # It needs dozens of libraries and a font, so it is installed and not unpacked.
    apt-get -qq update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium \
      fonts-dejavu-core >/dev/null
  else
    echo "Chromium is missing, so the page's tests are skipped. Put it or google-chrome on PATH." >&2
    [ -z "${CI:-}" ]
  fi
}

installed_python() {
  local version=$1 candidate
  for candidate in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python \
    "$PWD/.venv/python$version/bin/python"; do
    if "$candidate" -c "import ensurepip" 2>/dev/null; then echo "$candidate" && return; fi
  done
  return 1
}

get_python() {
  local version=$1
  if installed_python "$version"; then
    return
  elif command -v uv >/dev/null && uv python install "$version" >&2; then
    uv python find "$version"
  elif command -v micromamba >/dev/null; then
    from_conda_forge "python$version" "python=$version"
    echo "$PWD/.venv/python$version/bin/python"
  else
    echo "Python $version is missing. Put it on PATH, or install pyenv, uv or micromamba." >&2
    return 1
  fi
}

environment() {
  local home=.venv/$1 list=$2 python stamp
  stamp=$(cat pyproject.toml "$list" $(sed -n "s|^-r |${list%/*}/|p" "$list") | cksum)
  [ "$(cat "$home/stamp" 2>/dev/null)" != "$stamp" ] || return 0
  if [ -z "${3:-}" ]; then
    # Graphite's server installs on nothing later than 3.11.
    python=$(installed_python 3.11) || python=python3
  elif ! python=$(get_python "$3"); then
    [ -z "${CI:-}" ] || return 1
    echo "What needs Python $3 is skipped." >&2
    return 0
  fi
  echo "Making $home" >&2
  [ -x "$home/bin/pip" ] || "$python" -m venv "$home"
  # One run of the tests imports few of the modules, so compiling them all would not pay.
  "$home/bin/pip" install ${CI:+--no-compile} -r "$list" -e . >"$home/install.log" 2>&1 || {
    tail -n 30 "$home/install.log" >&2
    return 1
  }
  echo "$stamp" >"$home/stamp"
}

# Starts an environment of Python 3.13 with conda-forge's PyTorch, which is built for the CPU.
# PyPI's brings several GB of CUDA with it.
with_pytorch() {
  if [ -x ".venv/$1/bin/pip" ]; then
    return
  elif has micromamba; then
    from_conda_forge "$1" python=3.13 'pytorch[build=cpu*]' pip
  else
    echo "The frameworks are not tested on Python 3.13. Install micromamba." >&2
    return 1
  fi
}

frameworks() {
  if with_pytorch frameworks313; then
    environment frameworks313 tests/requirements/frameworks.txt
  else
    [ -z "${CI:-}" ]
  fi
}

newest() {
  rm -rf .venv/newest
  with_pytorch newest
  for list in tests/requirements/*.txt; do
    sed -E 's/^([^#;=]*)==[^;]*/\1/' "$list" >".venv/newest/${list##*/}"
  done
  environment newest .venv/newest/full.txt
}

case ${1:-} in
servers) servers ;;
alertmanager) get_alertmanager ;;
kubernetes) kubernetes ;;
env) environment "$2" "tests/requirements/$3.txt" "${4:-}" ;;
frameworks) frameworks ;;
newest) newest ;;
actionlint) get_actionlint ;;
javascript) get_javascript ;;
chromium) get_chromium ;;
*) sed -n '2,12s/^# //p' "$0" >&2 && exit 2 ;;
esac
