# shellcheck shell=bash
# The set-up that the scripts share. Source it, then call what is needed:
#
#   need_packages [PACKAGE...]       the build's system packages, and these Debian ones
#   need_torch [REQUIREMENT...]      sets PYTHON to one with torch, numpy and these
#   need_python [REQUIREMENT...]     the same, with all of requirements.txt
#   need_minio, need_seaweedfs, need_rclone_server    the S3 stores of tests/support/stores.py
#   build NAME [CONFIGURE-ARG...]    builds GOAL or all in .build/NAME; sets BUILD and EPOCHFS
#   build_release [COMMIT]           builds a release, by default 1.0.0; sets RELEASE to its folder
#
# Each does nothing when its work is already done. None changes a Python that it did not make.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/epochfs
JOBS=${JOBS:-$(nproc)}

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# ---- System packages ----

# Looks for the thing itself where it can, since it may have come from elsewhere than apt.
have_package() {
    case $1 in
    gcc) have "${CC:-cc}" ;;
    libc6-dev) "${CC:-cc}" -E -include stdio.h - </dev/null &>/dev/null ;;
    libtool) have libtoolize ;;
    fuse3) have fusermount3 ;;
    e2fsprogs) have chattr ;;
    qemu-user) have qemu-aarch64 ;;
    zlib1g-dev) pkg-config --exists zlib 2>/dev/null ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl 2>/dev/null ;;
    lib*-dev)
        local module=${1%-dev}
        pkg-config --exists "$module" 2>/dev/null || pkg-config --exists "${module#lib}" 2>/dev/null
        ;;
    *) have "$1" ;;
    esac || [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

install_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package; do
        have_package "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    have apt-get || die "install what Debian calls ${missing[*]}, then run this again"
    if ((EUID != 0)); then
        have sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    "${apt[@]}" update || say "Going on with the package lists as they are"
    "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" >/dev/null ||
        die "could not install packages; run as root: apt-get install ${missing[*]}"
}

# shellcheck disable=SC2120
need_packages() {
    local generators=(autoconf automake libtool)
    [[ -x $ROOT/configure ]] && generators=()
    install_packages gcc libc6-dev make pkg-config "${generators[@]}" fuse3 libfuse3-dev \
        libxxhash-dev libzstd-dev zlib1g-dev libdeflate-dev libisal-dev libjansson-dev \
        libcurl4-openssl-dev "$@"
}

need_clang() {
    install_packages clang
    [[ -d $(clang -print-runtime-dir) ]] || install_packages libclang-rt-dev
}

need_arm() {
    [[ $(uname -m) == aarch64 ]] ||
        install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
}

need_fuse() {
    [[ -r /dev/fuse && -w /dev/fuse ]] ||
        die "cannot open /dev/fuse; in a container, see man -l $ROOT/man/epochfs-jobs.7"
}

# ---- Programs from conda-forge ----

# Makes an environment from conda-forge in the folder $1, unless it has these packages already.
conda_environment() {
    local folder=$1 conda
    shift
    [[ $(cat "$folder/arguments" 2>/dev/null) != "$*" ]] || return 0
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        die "install micromamba, mamba or conda, or put conda-forge's $* on PATH"
    say "Making an environment in $folder"
    rm -rf "$folder"
    "$conda" create -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2 ||
        die "could not install $* from conda-forge"
    printf '%s\n' "$*" >"$folder/arguments"
}

need_minio() {
    [[ -x $CACHE/minio/bin/minio ]] || have minio || conda_environment "$CACHE/minio" minio-server
}

need_seaweedfs() {
    [[ -x $CACHE/seaweedfs/bin/weed ]] || have weed || conda_environment "$CACHE/seaweedfs" seaweedfs
}

# `rclone serve s3` came with 1.65, and Debian 12 has 1.60.
need_rclone_server() {
    [[ -x $CACHE/rclone/bin/rclone || $(rclone serve s3 --help 2>&1) == *--auth-key* ]] ||
        conda_environment "$CACHE/rclone" rclone
}

# ---- Python ----

pinned() {
    local IFS='|'
    grep -E "^($*)==" "$ROOT/scripts/requirements.txt"
}

# Prints the requirements that $PYTHON does not meet.
unmet() {
    "$PYTHON" - "$@" <<'END'
import sys
from importlib import metadata

for requirement in sys.argv[1:]:
    name, _, version = requirement.partition("==")
    try:
        if metadata.version(name) != version and name in ("mypy", "ruff"):
            print(requirement)
    except metadata.PackageNotFoundError:
        print(requirement)
END
}

find_torch() {
    local python
    local probe='import importlib.util as u, sys
sys.exit(sys.version_info < (3, 10) or not u.find_spec("torch"))'
    for python in ${PYTHON:+"$PYTHON"} python3 python "$CACHE/env/bin/python"; do
        if "$python" -c "$probe" 2>/dev/null; then
            PYTHON=$(command -v "$python")
            return
        fi
    done
    return 1
}

make_venv() {
    rm -rf "$2"
    "$1" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    "$1" -m venv "$2" || die "$1 could not make an environment in $2"
}

# Makes an environment from nothing. With conda, torch comes without gigabytes of GPU libraries.
make_environment() {
    local conda torch quick
    torch=$(pinned torch)
    PYTHON=$CACHE/env/bin/python
    say "Making a Python environment in $CACHE/env"
    for conda in micromamba mamba conda; do
        have "$conda" || continue
        rm -rf "$CACHE/env"
        quick=()
        [[ $conda != micromamba ]] || quick=(--no-pyc)
        "$conda" create -q -y "${quick[@]}" -p "$CACHE/env" --override-channels -c conda-forge python=3.13 \
            "pytorch-cpu=${torch#*==}" "$(pinned numpy)" pip >/dev/null && return
    done
    install_packages python3
    make_venv python3 "$CACHE/env"
}

# Makes an environment that sees the packages of $PYTHON, which may be an environment itself.
make_overlay() {
    local overlay sites
    overlay=$CACHE/overlay-$("$PYTHON" -c 'import sys; print(sys.prefix, sys.version)' | cksum)
    overlay=${overlay%% *}
    if [[ ! -e $overlay/ready ]]; then
        say "Adding to $PYTHON in $overlay"
        make_venv "$PYTHON" "$overlay"
        sites=$("$overlay/bin/python" -c 'import site; print(site.getsitepackages()[0])')
        "$PYTHON" -c 'import sys; print(*filter(None, sys.path), sep="\n")' >"$sites/parent.pth"
        touch "$overlay/ready"
    fi
    PYTHON=$overlay/bin/python
}

pip_install() {
    local pip=("$PYTHON" -m pip install --quiet --no-compile --disable-pip-version-check)
    say "Installing $*"
    PIP_ROOT_USER_ACTION=ignore "${pip[@]}" "$@" && return
    say "Those versions do not install with $("$PYTHON" -V); trying the newest that do"
    "${pip[@]}" "${@%%==*}" || die "pip could not install $*"
}

need_torch() {
    local wanted missing lock
    mapfile -t wanted < <(pinned torch numpy)
    mkdir -p "$CACHE"
    exec {lock}>"$CACHE/lock"
    flock "$lock"
    find_torch || make_environment
    mapfile -t missing < <(unmet "${wanted[@]}" "$@")
    if ((${#missing[@]})) && [[ $PYTHON != "$CACHE"/* ]]; then
        make_overlay
        mapfile -t missing < <(unmet "${missing[@]}")
    fi
    if ((${#missing[@]})); then
        pip_install "${missing[@]}"
    fi
    exec {lock}>&-
    export PYTHON
    # Packages are installed uncompiled, as most of their modules are never imported.
    [[ $PYTHON != "$CACHE"/* ]] || unset PYTHONDONTWRITEBYTECODE
}

# shellcheck disable=SC2120
need_python() {
    local all
    mapfile -t all < <(pinned '[^#]+')
    need_torch "${all[@]}" "$@"
}

# ---- Building ----

need_configure() {
    [[ -x $ROOT/configure ]] || (cd "$ROOT" && autoreconf --install 2>&1) >/dev/null ||
        die "autoreconf failed; run 'autoreconf --install' in $ROOT to see why"
}

build() {
    BUILD=$ROOT/.build/$1
    export EPOCHFS=$BUILD/epochfs
    shift
    need_configure
    mkdir -p "$BUILD"
    if [[ ! -e $BUILD/Makefile || $(cat "$BUILD/arguments" 2>/dev/null) != "$*" ]]; then
        rm -rf "$BUILD"
        mkdir "$BUILD"
        (cd "$BUILD" && ../../configure --quiet "$@") || die "configure failed in $BUILD"
        printf '%s\n' "$*" >"$BUILD/arguments"
    fi
    make -s -C "$BUILD" -j "$JOBS" V=0 LIBTOOLFLAGS=--silent "${GOAL:-all}" >/dev/null ||
        die "the build failed in $BUILD"
}

build_release() {
    local commit
    commit=$(git -C "$ROOT" rev-parse --short --verify --quiet "${1:-8b9c1f9}^{commit}") ||
        die "the release is built from the git history, which lacks commit ${1:-8b9c1f9}"
    RELEASE=$ROOT/.build/release-$commit
    [[ ! -x $RELEASE/epochfs ]] || return 0
    mkdir -p "$RELEASE"
    git -C "$ROOT" archive "$commit" | tar -xf - -C "$RELEASE"
    (cd "$RELEASE" && autoreconf -i && ./configure && make -j "$JOBS") &>"$RELEASE/build.log" ||
        die "the release did not build; see $RELEASE/build.log"
}

# The fuzzers and the tests under AddressSanitizer share one build.
ASAN_FLAGS=(-O1 -g1 -fno-omit-frame-pointer "-fsanitize=address,undefined,fuzzer-no-link"
    -fno-sanitize-recover=all -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)

build_asan() {
    build asan --enable-werror --disable-shared CC=clang CFLAGS="${ASAN_FLAGS[*]}"
}

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
unrandomized() {
    if setarch "$(uname -m)" -R true 2>/dev/null; then
        setarch "$(uname -m)" -R "$@"
    else
        "$@"
    fi
}
