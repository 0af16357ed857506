# shellcheck shell=bash
# Images for the tests in a guest, which has no network. They are built from the guest's own BusyBox.

REGISTRY=127.0.0.1:5000
# Tests build their own images from this folder.
BUSYBOX_ROOT=/var/tmp/busybox

# import_busybox NAME
import_busybox() {
  if [[ ! -d $BUSYBOX_ROOT ]]; then
    mkdir -p $BUSYBOX_ROOT/{bin,etc,tmp}
    chmod 1777 $BUSYBOX_ROOT/tmp
    cp /bin/busybox $BUSYBOX_ROOT/bin
    chroot $BUSYBOX_ROOT /bin/busybox --install -s /bin
    printf '%s\n' root:x:0:0::/root:/bin/sh app:x:700:701::/home/app:/bin/sh >$BUSYBOX_ROOT/etc/passwd
    printf '%s\n' root:x:0: app:x:701: extra:x:702:app >$BUSYBOX_ROOT/etc/group
  fi
  tar -C $BUSYBOX_ROOT -c . | podman import --quiet --change 'CMD ["sh"]' - "$1" >/dev/null
}

# Starts a real registry that stands in for Docker Hub, and has busybox:1.37. Podman's own storage does not have it.
start_registry() {
  cat >/var/tmp/registry.yaml <<YAML
version: 0.1
storage: {filesystem: {rootdirectory: /var/tmp/registry}}
http: {addr: "$REGISTRY"}
YAML
  printf '[[registry]]\nprefix = "%s"\nlocation = "%s"\ninsecure = true\n' \
    docker.io $REGISTRY $REGISTRY $REGISTRY >/etc/containers/registries.conf.d/test.conf
  systemd-run --quiet --collect --unit test-registry docker-registry serve /var/tmp/registry.yaml
  import_busybox $REGISTRY/library/busybox:1.37
  wait_until curl --silent --fail --output /dev/null $REGISTRY/v2/
  podman push --quiet $REGISTRY/library/busybox:1.37
  podman rmi $REGISTRY/library/busybox:1.37 >/dev/null
}
