# shellcheck shell=bash
# Builds and checks the files of a release: a tarball, a Debian package and an RPM for each kind of machine.

RELEASE_MACHINES=(x86_64 aarch64)
# RHEL 9 has this glibc, and Ubuntu 22.04 the next. musl would not find the users and groups that come through NSS.
OLDEST_GLIBC=2.34

# Zig compiles the C code and links for any machine and any version of glibc.
need_release_tools() {
  local machine tools=${target_dir:?}/zig
  need readelf=binutils rpmbuild=rpm dpkg-deb=dpkg
  need_pip_tools "$tools" integration/release-tools.txt
  PATH=$tools/bin:$PATH
  for machine in "${RELEASE_MACHINES[@]}"; do
    [[ -d $("${RUSTC:-rustc}" --print target-libdir --target "$machine-unknown-linux-gnu") ]] ||
      rustup target add "$machine-unknown-linux-gnu"
  done
}

build_release_files() {
  enter_checkout
  need_release_tools
  local machine built version files=$target_dir/dist
  version=$(cargo pkgid --package resizelet) && version=${version##*[#@]}
  rm -rf "$files" && mkdir "$files"
  step "Building for ${RELEASE_MACHINES[*]}, against glibc $OLDEST_GLIBC"
  local targets=("${RELEASE_MACHINES[@]/%/-unknown-linux-gnu.$OLDEST_GLIBC}")
  cargo zigbuild --locked --release --bins "${targets[@]/#/--target=}"
  for machine in "${RELEASE_MACHINES[@]}"; do
    built=$target_dir/$machine-unknown-linux-gnu/release
    expect_fdatasync "$built/resizelet"
    packaging/build-tarball "$built" "$files/resizelet-$version-linux-$machine.tar.gz"
    packaging/build-rpm "$built" "$files/resizelet-$version-1.$machine.rpm"
    packaging/build-deb "$built" "$files/resizelet.deb"
    mv "$files/resizelet.deb" "$files/$(dpkg-deb --show --showformat="\${Package}_\${Version}_\${Architecture}.deb" "$files/resizelet.deb")"
  done
  (cd "$files" && sha256sum resizelet* >SHA256SUMS)
  step "The release is in $files"
  ls -l "$files"
}

# Prints the folder of the oldest glibc for the machine $1. conda-forge takes it from a rebuild of RHEL 9.
oldest_glibc() {
  local prefix=${TOOLS:?}/glibc-$OLDEST_GLIBC-$1
  if [[ ! -d $prefix ]]; then
    command -v micromamba >/dev/null || die "please install micromamba, which fetches glibc $OLDEST_GLIBC"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "sysroot_linux-${1#x86_}=$OLDEST_GLIBC" >&2
  fi
  echo "$prefix/$1-conda-linux-gnu/sysroot/lib64"
}

check_release_files() {
  local glibc program built=$target_dir/x86_64-unknown-linux-gnu/release programs=$target_dir/dist-check
  step "Starting the x86-64 programs on glibc $OLDEST_GLIBC"
  glibc=$(oldest_glibc x86_64)
  for program in "$built"/resize{let,ctl,let-scheduler,let-autoscaler}; do
    LD_BIND_NOW=1 "$glibc/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$glibc" "$program" --version
  done

  rm -rf "$programs" && cp -r "$target_dir/dist" "$programs"
  glibc=$(oldest_glibc aarch64)
  install -D -t "$programs/glibc" "$glibc"/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6}
  cp "$built/workload" "$programs"
  in_guest debian-12 install-release
  in_guest qemu-user emulate-arm64
}
