# shellcheck shell=bash
# Sourced by the other scripts: moves to the top of the project and defines what they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
export CMAKE_BUILD_PARALLEL_LEVEL CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-2}

# Whether this machine has what a Debian package provides, however it was installed.
provided() {
    case $1 in
    build-essential) command -v cc && command -v c++ && command -v make ;;
    abigail-tools) command -v abidiff ;;
    dpkg-dev) command -v dpkg-shlibdeps ;;
    ninja-build) command -v ninja ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libopenblas-dev) pkg-config --exists openblas ;;
    libopenmpi-dev) command -v mpicc ;;
    openmpi-bin) command -v mpirun ;;
    g++-aarch64-linux-gnu) command -v aarch64-linux-gnu-g++ ;;
    qemu-user) command -v qemu-aarch64 ;;
    graphviz) command -v dot ;;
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
    local in_turn=("${as_root[@]}" flock --close /var/lib/apt) # CI runs two scripts at once.
    "${in_turn[@]}" apt-get update -qq
    "${in_turn[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# What every build needs. A build directory that exists keeps its generator.
require_toolchain() {
    require build-essential cmake ninja-build pkg-config libjansson-dev libxxhash-dev \
        libcmocka-dev python3
    export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
}

# Shows a command's output only if it fails.
quietly() {
    local log
    log=$("$@" 2>&1) && return
    printf '%s\nfailed: %s\n' "$log" "$*" >&2
    return 1
}

# choose_steps KNOWN... -- GIVEN...: sets `steps` to those given, or else to all that are known.
choose_steps() {
    local known=() step
    while [[ $1 != -- ]]; do
        known+=("$1")
        shift
    done
    steps=("${@:2}")
    ((${#steps[@]})) || steps=("${known[@]}")
    for step in "${steps[@]}"; do
        if [[ " ${known[*]} " != *" $step "* ]]; then
            echo "$0: there is no step named $step; there are: ${known[*]}" >&2
            return 2
        fi
    done
}

# copy_sources CHECKOUT DIRECTORY: copies the files that git tracks or would, as they are now.
copy_sources() {
    mkdir -p "$2"
    git -C "$1" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$1" --null --ignore-failed-read --files-from - | tar -x -C "$2"
}

# Lets Open MPI run as root, and with more ranks than cores.
allow_mpirun() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

# Runs a sanitized program. Older runtimes cannot start under the address randomisation of newer
# kernels, so this turns it off where it may.
without_randomisation() {
    if setarch -R true 2>/dev/null; then
        setarch -R "$@"
    else
        "$@"
    fi
}
