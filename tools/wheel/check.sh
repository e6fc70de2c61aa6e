#!/usr/bin/env bash
# check.sh WHEEL FOLDER installs a wheel in a Debian that has only Python, and runs it there.
# FOLDER has the tools that made the wheel, and keeps that Debian for the next time. It needs root.

set -euo pipefail

here=$(dirname "$(realpath "$0")")
wheel=$(realpath "$1")
folder=$(realpath "$2")
debian=$folder/debian
oldest_torch=2.11

# What is mounted ends with the command, so removing the folder can reach nothing else.
# There is no network inside, and none of this environment.
inside() {
  # shellcheck disable=SC2016
  unshare --mount --net --pid --fork --kill-child sh -ec '
    mount -t proc proc "$0/proc"
    mount -t sysfs -o ro sysfs "$0/sys"
    mount -t tmpfs tmpfs "$0/tmp"
    exec env -i HOME=/tmp PATH=/venv/bin:/usr/bin:/bin "$(command -v chroot)" "$0" "$@"
  ' "$debian" "$@"
}

# This machine's pip downloads, since it knows how to reach an index.
download() {
  "$folder/tools/bin/python" -m pip download --quiet --dest "$debian/downloads" "$@"
}

pip_install() {
  inside pip install --quiet --no-compile --no-index --find-links /downloads "$@"
}

if [[ ! -x $debian/venv/bin/pip ]]; then
  echo "==> making a Debian 12 with only Python in $debian"
  unshare --mount debootstrap --variant=minbase --include=python3-venv bookworm "$debian" \
    ${DIECAST_DEBIAN_MIRROR:+"$DIECAST_DEBIAN_MIRROR"} >/dev/null
  inside python3 -m venv /venv
fi

echo "==> installing ${wheel##*/} there (PyTorch is several GB)"
rm -f "$debian"/downloads/diecast-*.whl
download --constraint "$here/../../requirements.txt" "${wheel}[compile,gpu]"
pip_install --force-reinstall --no-deps "/downloads/${wheel##*/}"
pip_install "diecast[compile,gpu]"
# The oldest PyTorch borrows the other's dependencies, which saves as much again.
if [[ ! -d $debian/torch-$oldest_torch/torch ]]; then
  download --no-deps "torch==$oldest_torch.*"
  pip_install --no-deps --target "/torch-$oldest_torch" "torch==$oldest_torch.*"
fi

cp "$here/try_installed.py" "$debian"
inside python -W error /try_installed.py commands apply compile
inside env "PYTHONPATH=/torch-$oldest_torch" python -W error /try_installed.py apply
