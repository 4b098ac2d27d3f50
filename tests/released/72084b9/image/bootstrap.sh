#!/usr/bin/env bash
# Written by envbuild: torch 2.14.1 cpu on Python 3.11, for described.
set -Eeuo pipefail
umask 022

usage='usage: bootstrap.sh [--reboot] [--no-driver] [--require-gpu] [STEP...]
Steps: driver system python torch project check service finish (the default), verify, tidy'
root=/opt/envbuild/described
env=$root/env
unit=envbuild-described.service
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
sys=${ENVBUILD_SYSROOT-}
reboot='' no_driver='' require_gpu='' refreshed='' step=start

say() { printf 'envbuild: %s\n' "$*" >&2; }
fail() { say "error: $2"; exit "$1"; }
has() { command -v "$1" >/dev/null; }
at_least() { printf '%s\n' "$2" "$1" | sort -CV; }
digest() { cat "$@" | sha256sum; }
is_stamped() { [[ -f $1 && $(<"$1") == "$2" ]]; }

retry() {
    local pause
    for pause in 2 10 30; do
        "$@" && return
        say "trying again in $pause s"
        sleep "$pause"
    done
    "$@"
}

install_packages() {
    if [[ $manager == dnf ]]; then
        retry dnf install -y --setopt=install_weak_deps=False "$@"
    else
        [[ $refreshed ]] || retry apt-get update --error-on=any || return
        refreshed=1
        retry apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
    fi
}

pip_install() {
    PIP_CONSTRAINT=/dev/null "$1/bin/python" -I -m pip install --no-deps --no-cache-dir \
        --no-input --disable-pip-version-check "${@:2}"
}

prepare() {
    local glibc part
    [[ $(id -u) == 0 ]] || fail 2 'Run this as root.'
    glibc=$(getconf GNU_LIBC_VERSION || echo 0)
    if [[ $(uname -m) != x86_64 ]] || ! at_least "${glibc#* }" 2.28; then
        fail 2 'The lock is for x86_64 with glibc 2.28 or later. Describe this machine to envbuild image.'
    fi
    if has apt-get; then manager=apt; elif has dnf; then manager=dnf; else
        fail 2 'This needs apt-get or dnf: Debian, Ubuntu or the dnf family.'
    fi
    # shellcheck source=/dev/null
    distribution=$(. "$sys/etc/os-release" && echo "$ID-${VERSION_ID-}")
    distribution=${distribution%%.*}

    if [[ -d $root && $(ls -A "$root") ]] && ! grep -qs '^# Written by envbuild' "$root/image/bootstrap.sh"; then
        fail 2 "$root holds other files. Empty it, or choose another --root in envbuild image."
    fi
    mkdir -p "$root/image"
    if [[ ! $here -ef $root/image ]]; then
        cp "$here/bootstrap.sh" "$root/image/"
        for part in lock system python guard check inspection; do
            rm -rf "$root/image/$part"
            [[ ! -d $here/$part ]] || cp -R "$here/$part" "$root/image/"
        done
        chmod -R a+rX "$root/image"
    fi

    TMPDIR=$(mktemp -d "${TMPDIR:-/var/tmp}/envbuild.XXXXXX")
    trap 'rm -rf "$TMPDIR"' EXIT
    export TMPDIR DEBIAN_FRONTEND=noninteractive
}

use_system_certificates() {
    local bundle
    for bundle in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
        [[ ! -f $bundle ]] || export SSL_CERT_FILE=${SSL_CERT_FILE:-$bundle} PIP_CERT=${PIP_CERT:-$bundle}
    done
}

step_driver() { say 'This image installs no driver.'; }

listed() { [[ ! -d $here/system ]] || sed -n "s/^$manager $1 //p" "$here/system/packages.txt"; }

step_system() {
    local packages
    read -ra packages <<<"ca-certificates $(listed required)"
    if ! is_stamped "$root/.system" "${packages[*]}"; then
        install_packages "${packages[@]}"
        echo "${packages[*]}" >"$root/.system"
    fi
    read -ra packages <<<"$(listed optional)"
    [[ ! ${packages[*]-} ]] || install_packages "${packages[@]}" ||
        say "warning: install ${packages[*]} yourself."
}

step_python() {
    local seed=python3 pins
    pins=$(digest "$here/python/packages.txt")
    if [[ ${ENVBUILD_PYTHON-} ]] || is_stamped "$root/python/.pins" "$pins"; then return; fi
    case $distribution in
        amzn-2023 | rocky-9 | almalinux-9 | centos-9 | rhel-9 | rhel-8 | rocky-8 | almalinux-8) seed=python3.11 ;;
    esac
    if [[ $manager == apt ]]; then install_packages python3-venv; else install_packages "$seed"; fi
    "$seed" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail 2 "$distribution is too old to fetch Python. Set ENVBUILD_PYTHON to a Python 3.11."
    "$seed" -m venv "$TMPDIR/seed"
    retry pip_install "$TMPDIR/seed" --require-hashes -r "$here/python/rattler.txt"
    rm -rf "$root/python" "$env"
    retry "$TMPDIR/seed/bin/python" -I "$here/python/fetch.py" "$root/python" "$TMPDIR/packages" \
        "${ENVBUILD_CONDA_CHANNEL:-conda-forge}"
    echo "$pins" >"$root/python/.pins"
}

step_torch() {
    local python=${ENVBUILD_PYTHON:-$root/python/bin/python}
    [[ $("$python" -V) == 'Python 3.11.'* ]] || fail 2 "$python is not Python 3.11."
    if ! is_stamped "$env/.lock" "$(digest "$here"/lock/*.txt)"; then
        rm -rf "$env" "$root"/*report.json
        "$python" -I -m venv "$env"
        digest "$here"/lock/*.txt >"$env/.lock"
    fi
    retry pip_install "$env" --require-hashes -r "$here/lock/torch.txt"
}

step_project() {
    local lock=(--require-hashes -r "$here/lock/project.txt")
    if [[ -f $here/lock/sources.txt ]] || ! pip_install "$env" --only-binary :all: "${lock[@]}"; then
        say 'Installing compilers, for what has no wheel.'
        if [[ $manager == apt ]]; then install_packages g++ make; else install_packages gcc-c++ make; fi
        retry pip_install "$env" "${lock[@]}"
        [[ ! -f $here/lock/sources.txt ]] || retry pip_install "$env" -r "$here/lock/sources.txt"
    fi
    digest "$here"/lock/*.txt >"$env/.lock"

    mkdir -p "$env/.envbuild"
    cp "$here/guard/constraints.txt" "$env/.envbuild/"
    cp "$here/guard/pip.conf" "$env/"
    [[ -f $env/.envbuild/activate ]] || cp "$env/bin/activate" "$env/.envbuild/"
    sed '/^deactivate *() *{/r /dev/stdin' "$env/.envbuild/activate" <"$here/guard/deactivate" |
        cat - "$here/guard/activate" >"$env/bin/activate"
    printf '#!/bin/bash\nexec bash %q verify\n' "$root/image/bootstrap.sh" >"$env/bin/envbuild-verify"
    chmod -R a+rX "$env/.envbuild" "$env/pip.conf"
    chmod +x "$env/bin/envbuild-verify"
}

probe() {
    if [[ ! -w $(dirname "$2") ]] || ! rm -f "$2"; then
        fail 2 "$2 cannot be written. Name another file in ENVBUILD_REPORT."
    fi
    "$env/bin/python" -I "$here/check/run.py" "$@" || fail 5 "The checks failed. See $2."
    say "The checks passed. See $2."
}
step_check() { probe build "$root/build-report.json" >/dev/null; }
step_verify() {
    local report=${ENVBUILD_REPORT:-$root/report.json}
    [[ ${ENVBUILD_REPORT-} || $(id -u) == 0 ]] || report=$(mktemp -t envbuild-report.XXXXXX.json)
    probe target "$report"
}

step_service() {
    if ! has systemctl; then
        say "There is no systemd. To check the GPU, run $env/bin/envbuild-verify."
        return
    fi
    cat >"$sys/etc/systemd/system/$unit" <<'UNIT'
[Unit]
Description=Check that torch works for described

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/bash "/opt/envbuild/described/image/bootstrap.sh" verify

[Install]
WantedBy=multi-user.target
UNIT
    systemctl enable "$unit"
}

step_finish() {
    if [[ -d $sys/run/systemd/system && -f $sys/etc/systemd/system/$unit ]]; then
        systemctl restart "$unit" || fail 5 "The checks failed. See journalctl -u $unit."
        say "The checks passed. See $root/report.json."
    else
        step_verify >/dev/null
    fi
}

step_tidy() {
    if [[ $manager == dnf ]]; then dnf clean all; else
        apt-get clean
        rm -rf "$sys"/var/lib/apt/lists/*
    fi
}

steps=()
for word; do
    case $word in
        --reboot) reboot=1 ;;
        --no-driver) no_driver=1 ;;
        --require-gpu) require_gpu=1 ;;
        -h | --help) echo "$usage"; exit ;;
        *) has "step_$word" || fail 2 "$usage"; steps+=("$word") ;;
    esac
done
[[ ${steps[*]-} ]] || steps=(driver system python torch project check service finish)
: "$reboot$no_driver$require_gpu" # Not every image has a use for these.
trap 'fail 4 "The $step step failed. Mend the cause above, and run this again."' ERR
[[ ${steps[*]} == verify ]] || prepare
for step in "${steps[@]}"; do
    say "$step"
    use_system_certificates
    "step_$step"
done
