# shellcheck shell=bash
# Sourced by the other scripts: moves to the top of the project and defines `require`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
export CMAKE_BUILD_PARALLEL_LEVEL CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-2}

# Whether this machine has what a Debian package provides, however it was installed.
provided() {
    case $1 in
    build-essential) command -v cc && command -v c++ && command -v make ;;
    ninja-build) command -v ninja ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libopenblas-dev) pkg-config --exists openblas ;;
    libopenmpi-dev) command -v mpicc ;;
    openmpi-bin) command -v mpirun ;;
    iproute2) command -v ip || test -x /sbin/ip ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) python3-config --includes ;;
    lib*) dpkg-query --show --showformat '${Status}' "$1" | grep 'ok installed' ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# Installs those of the given Debian packages that are missing.
require() {
    local package missing=() as_root=()
    for package in "$@"; do
        provided "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install your system's equivalent of these Debian packages," \
            "then run $0 again: ${missing[*]}" >&2
        return 1
    fi
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# What every build needs. A build directory that exists keeps its generator.
require_toolchain() {
    require build-essential cmake ninja-build pkg-config libjansson-dev libcmocka-dev python3
    export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
}
