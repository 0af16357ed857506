# shellcheck shell=bash
# resizelet-kube: its image, and its checks against a real cluster in a guest.

KUBERNETES_PARTS=(systemd cgroupfs compare footprint)
KUBERNETES_TOOLS=${TOOLS:?}/kubernetes
KUBERNETES_VERSION=1.34

need_kubernetes() {
  [[ ! -x $KUBERNETES_TOOLS/bin/kubelet ]] || return 0
  command -v micromamba >/dev/null || die "please install micromamba, which fetches Kubernetes and etcd"
  step "Installing with micromamba, in $KUBERNETES_TOOLS: Kubernetes $KUBERNETES_VERSION and etcd"
  micromamba create --yes --quiet --prefix "$KUBERNETES_TOOLS" --channel conda-forge \
    kubernetes-{server,node,client}=$KUBERNETES_VERSION etcd
}

# build_agent_image CARGO_ARGUMENT...: the image gets the name that the manifest has.
build_agent_image() {
  step "Building resizelet-kube (a few minutes the first time)"
  cargo_executables --features kubernetes --bin resizelet-kube "$@" | collect_programs
  cp packaging/resizelet-kube.yaml "${programs:?}"
  packaging/build-image "$(sed -n 's/^ *image: //p' packaging/resizelet-kube.yaml)" "$programs"/resizelet-kube{.tar,}
  step "The image is in $programs/resizelet-kube.tar"
}

# Without a command it only waits, so it also serves as each pod's sandbox.
build_workload_image() {
  need busybox=busybox-static
  cargo_executables --package workload | collect_programs
  printf '#!/bin/busybox sh\nexec /bin/busybox sleep 999999\n' | install /dev/stdin "$programs/pause"
  packaging/build-image localhost/workload:1 "$programs"/{workload.tar,pause,workload} "$(type -P busybox)"
}

# check_kubernetes PART...: each part gets a new guest.
check_kubernetes() {
  local part
  (($#)) || set -- "${KUBERNETES_PARTS[@]}"
  for part; do
    [[ " ${KUBERNETES_PARTS[*]} " == *" $part "* ]] || die "there is no part $part, only: ${KUBERNETES_PARTS[*]}"
  done
  if is_guest; then
    "${here:?}/kubernetes/check" "$programs" "$1"
    return
  fi
  need_kubernetes
  if [[ -z $programs ]]; then
    enter_checkout
    programs=${target_dir:?}/kubernetes
    build_agent_image --release
    build_workload_image
  fi
  # shellcheck disable=SC2034 # pack_job reads it.
  local guest_programs=("$KUBERNETES_TOOLS"/bin/{etcd,kubectl,kubelet,kube-{apiserver,controller-manager,scheduler}})
  for part; do guest_minutes=90 in_guest kubernetes "kubernetes $part"; done
}
