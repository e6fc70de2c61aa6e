# Names the packages that tools/dev needs, and installs those that are missing.
# shellcheck shell=bash

# Debian 12's names. After a colon comes a program that shows, on any system,
# that the package is there; CMake looks for the libraries.
build_packages=(
  cmake:cmake ninja-build:ninja ccache:ccache
  clang-22:clang++-22 lld-22:ld.lld-22 llvm-22-dev llvm-22-tools:lit-22
  libmlir-22-dev mlir-22-tools:mlir-opt-22 libomp-22-dev
  libopenmpi-dev openmpi-bin:mpirun
  libre2-dev libyaml-dev libxxhash-dev nlohmann-json3-dev libsimde-dev
  libbenchmark-dev libgtest-dev libgmock-dev
)
python_packages=(python3-venv:python3 ca-certificates)
demo_packages=(python3-numpy:python3)
sanitizer_packages=(libclang-rt-22-dev)
coverage_packages=(libclang-rt-22-dev llvm-22:llvm-cov-22)
lint_packages=(clang-format-22:clang-format-22 clang-tidy-22:clang-tidy-22 shellcheck:shellcheck)
benchmark_packages=(dict-devil time)
test_packages=(iproute2 strace:strace git:git mount:mount util-linux:unshare gcc:cc)
wheel_packages=(llvm-22:llvm-nm-22 libgomp1 libzstd-dev zlib1g-dev)
wheel_check_packages=(debootstrap mount:mount util-linux:unshare)

pip_options=(--disable-pip-version-check --progress-bar off)

say() {
  echo "==> $*"
}

die() {
  echo "tools/dev: $*" >&2
  exit 1
}

is_debian_12() {
  grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release
}

# Debian's Python packages are for its own interpreter, whichever is on the PATH.
python=python3
if is_debian_12; then
  python=/usr/bin/python3
fi

require_programs() {
  local package missing=()
  for package in "$@"; do
    if [[ $package == *:* ]] && ! command -v "${package#*:}" >/dev/null; then
      missing+=("${package#*:}")
    fi
  done
  local advice="packages are installed only on Debian 12; elsewhere, install what it calls: ${*%%:*}"
  [[ ${#missing[@]} -eq 0 ]] || die "cannot find ${missing[*]}; $advice"
  say "$advice"
}

install_packages() {
  if ! is_debian_12; then
    require_programs "$@"
    return
  fi

  local package missing=()
  for package in "${@%%:*}"; do
    if [[ $(dpkg-query -Wf '${db:Status-Abbrev}' "$package" 2>/dev/null) != ?i\ * ]]; then
      missing+=("$package")
    fi
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600)
  local advice="as root, run: apt-get update && apt-get install ${missing[*]}"
  if [[ $EUID -ne 0 ]]; then
    command -v sudo >/dev/null || die "packages are missing, and so is sudo; $advice"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  # A broken source of other software fails the update, but not the install.
  "${apt[@]}" update || say "some package lists could not be updated"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
    die "apt could not install the packages (LLVM 22 comes from bookworm-security); $advice"
}

is_cuda_toolkit() {
  [[ -x $1/bin/ptxas && -f $1/nvvm/libdevice/libdevice.10.bc ]] &&
    grep -Eqs '^#define CUDA_VERSION 1[3-9][0-9]{3}$' "$1/include/cuda.h"
}

# Sets `cuda` to a toolkit, or to the parts of one that Diecast uses.
install_cuda() {
  cuda=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
  is_cuda_toolkit "$cuda" && return
  local toolkit=$cuda
  cuda=${root:?}/build/cuda
  # diecast looks only in a toolkit that the environment names.
  [[ -z ${CUDA_HOME-}${CUDA_PATH-} ]] || export CUDA_HOME=$cuda
  is_cuda_toolkit "$cuda" && return

  say "no CUDA 13 in $toolkit, so taking parts of NVIDIA's wheels into $cuda"
  install_packages "${python_packages[@]}"
  local scratch=$cuda/download
  "$python" -m venv --clear "$scratch"
  "$scratch/bin/python" -m pip install "${pip_options[@]}" --no-deps --target "$scratch/wheels" \
    --constraint requirements.txt nvidia-cuda-{nvcc,runtime,crt} nvidia-nvvm ||
    die "pip could not download NVIDIA's wheels; or set CUDA_HOME to a CUDA 13 toolkit"
  # libdevice comes last, so that a copy cut short is not taken for whole.
  (cd "$scratch/wheels/nvidia/cu13" &&
    cp -r --parents include bin/ptxas nvvm/libdevice "$cuda")
  rm -r "$scratch"
}

# These have an environment of their own, so that making a wheel needs no PyTorch.
install_wheel_tools() {
  { "$1/bin/python" -c 'import pip' 2>/dev/null || "$python" -m venv --clear "$1"; } &&
    "$1/bin/python" -m pip install "${pip_options[@]}" --quiet --constraint requirements.txt \
      auditwheel patchelf setuptools wheel
}

hash_venv_inputs() {
  sha256sum "$PWD"/requirements{,-front-ends}.txt "$PWD/pyproject.toml"
}

has_venv() {
  local stamp=${venv:?}/diecast-inputs.sha256
  [[ -f $stamp && $(<"$stamp") == "$(hash_venv_inputs)" ]] && "$venv/bin/python" -c '' 2>/dev/null
}

install_venv() {
  has_venv && return
  local pip=("$venv/bin/python" -m pip install "${pip_options[@]}")
  { "$venv/bin/python" -c 'import pip' 2>/dev/null || "$python" -m venv --clear "$venv"; } &&
    "${pip[@]}" --requirement requirements.txt &&
    "${pip[@]}" --no-deps --no-compile --requirement requirements-front-ends.txt &&
    "${pip[@]}" --no-deps --no-build-isolation --editable . &&
    hash_venv_inputs >"$venv/diecast-inputs.sha256"
}
