# build-rpm defines the macros, and fills the folder of contents with programs that are built and stripped.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Otherwise the Python examples would pull in an interpreter.
%global __requires_exclude_from ^/usr/share/doc/

Name: resizelet
Version: %{our_version}
Release: 1
Summary: %{our_summary}
License: Apache-2.0
Recommends: dbus
Suggests: podman, crun

%description
%{our_description}

%install
cp -a %{contents}/. %{buildroot}

%files
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/systemd/user/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/resizelet
%dir /etc/resizelet
%config(noreplace) /etc/resizelet/*

# The argument of each script is the number of versions that are installed afterwards.
%post
rm -f /run/systemd/system/resizelet-workloads.service /run/systemd/system/resizelet-keeper.service.d/keep-running.conf
[ "$1" -gt 1 ] || systemctl --quiet enable resizelet.service || true
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  systemctl try-restart resizelet-scheduler.service resizelet-autoscaler.service || true
  if [ "$1" -gt 1 ]; then action=try-restart; else action=restart; fi
  systemctl $action resizelet.service || echo "resizelet has not started. To see why, run: resizectl doctor" >&2
fi

%preun
[ "$1" -eq 0 ] || exit 0
systemctl --quiet disable resizelet-autoscaler.service resizelet.service resizelet-scheduler.service || true
if [ -d /run/systemd/system ]; then
  systemctl stop resizelet-autoscaler.service resizelet.service resizelet-scheduler.service || true
  # Workloads run on. Without these files, systemd would take back their cgroups at its next reload, and would
  # let their keeper be restarted.
  cp -r /usr/lib/systemd/system/resizelet-workloads.service /usr/lib/systemd/system/resizelet-keeper.service.d /run/systemd/system/
fi

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
