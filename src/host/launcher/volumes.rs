//! Makes a pod's volumes, and finds what each container mounts of them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, openat2};

use super::oci::Bind;
use super::{ImageRequest, failed};
use crate::model::{HostPathKind, Volume, VolumeMount, VolumeSource};

fn mounted_volumes(request: &ImageRequest) -> impl Iterator<Item = (&VolumeMount, &Volume)> {
    let volume_of =
        |mount: &VolumeMount| request.images.volumes.iter().find(|volume| volume.name == mount.volume);
    request.container.image_options.mounts.iter().filter_map(move |mount| Some((mount, volume_of(mount)?)))
}

fn source_of(request: &ImageRequest, volume: &Volume) -> PathBuf {
    match &volume.source {
        VolumeSource::HostPath { path, .. } => path.into(),
        VolumeSource::Disk | VolumeSource::Memory { .. } => request.volumes.join(&volume.name),
    }
}

/// A volume outlasts the container, so this comes before the launcher has a mount namespace of its own.
pub fn create(request: &ImageRequest) -> Result<(), String> {
    mounted_volumes(request).try_for_each(|(_, volume)| {
        let path = source_of(request, volume);
        match volume.source {
            VolumeSource::HostPath { kind, .. } => check_host_path(&path, kind),
            _ => create_empty_dir(request, &path, &volume.source),
        }
        .map_err(failed(format_args!("use {path:?} for the volume {:?}", volume.name)))
    })
}

fn create_empty_dir(request: &ImageRequest, path: &Path, source: &VolumeSource) -> io::Result<()> {
    // The pod's containers start at the same time.
    let turn = File::open(&request.volumes)?;
    turn.lock()?;
    let mut is_new = !path.exists();
    fs::create_dir_all(path)?;
    if let VolumeSource::Memory { size_limit } = source
        && path.metadata()?.dev() == request.volumes.metadata()?.dev()
    {
        let size = size_limit.map(|bytes| format!("size={bytes}"));
        mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::MS_NODEV, size.as_deref())?;
        is_new = true;
    }
    if is_new {
        let group = request.images.fs_group;
        chown(path, None, group)?;
        fs::set_permissions(path, PermissionsExt::from_mode(if group.is_some() { 0o2777 } else { 0o777 }))?;
    }
    Ok(())
}

fn check_host_path(path: &Path, kind: HostPathKind) -> io::Result<()> {
    match kind {
        _ if path.exists() => {}
        HostPathKind::Any | HostPathKind::DirectoryOrCreate => fs::create_dir_all(path)?,
        HostPathKind::FileOrCreate => drop(File::options().append(true).create(true).open(path)?),
        _ => {}
    }
    let found = path.metadata()?.file_type();
    let is_right = match kind {
        HostPathKind::Any => true,
        HostPathKind::Directory | HostPathKind::DirectoryOrCreate => found.is_dir(),
        HostPathKind::File | HostPathKind::FileOrCreate => found.is_file(),
        HostPathKind::Socket => found.is_socket(),
    };
    if is_right { Ok(()) } else { Err(io::Error::other(format!("it is not of the type {}", kind.name()))) }
}

/// `folder` is the run's own.
pub fn binds(request: &ImageRequest, folder: &Path) -> Result<Vec<Bind>, String> {
    let mut binds = Vec::new();
    for (index, (mount, volume)) in mounted_volumes(request).enumerate() {
        let mut source = source_of(request, volume);
        if !mount.sub_path.is_empty() {
            let target = folder.join(format!("sub-path-{index}"));
            bind_sub_path(&source, Path::new(&mount.sub_path), &target).map_err(failed(format_args!(
                "use the subPath {:?} of the volume {:?}",
                mount.sub_path, volume.name
            )))?;
            source = target;
        }
        binds.push(Bind { source, destination: mount.path.clone(), read_only: mount.read_only });
    }
    Ok(binds)
}

/// Another container can put a link to the host's files in the volume at any moment. So what is mounted is a
/// descriptor that was opened without leaving the volume.
fn bind_sub_path(volume: &Path, sub_path: &Path, target: &Path) -> io::Result<()> {
    let top = File::open(volume)?;
    let path_of = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let open = |path: &Path| match openat2(
        &top,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::BENEATH,
    ) {
        Err(rustix::io::Errno::XDEV) => Err(io::Error::other("a link in it leads out of the volume")),
        opened => Ok(File::from(opened?)),
    };
    let (mut walked, mut found) = (PathBuf::new(), top.try_clone()?);
    for part in sub_path.components().filter(|part| *part != Component::CurDir) {
        let is_new = mkdirat(&found, part.as_os_str(), Mode::RWXU).is_ok();
        walked.push(part);
        found = open(&walked)?;
        if is_new {
            fs::set_permissions(path_of(&found), top.metadata()?.permissions())?;
        }
    }
    if found.metadata()?.is_dir() { fs::create_dir_all(target) } else { File::create(target).map(drop) }?;
    Ok(mount(Some(&path_of(&found)), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?)
}

/// `folder` holds one pod's volumes, and need not exist.
pub fn unmount_all(folder: &Path) -> Result<(), String> {
    for volume in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        match umount2(&volume, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
            // A volume on disk is no mount.
            Ok(()) | Err(Errno::EINVAL) => {}
            Err(cause) => return Err(format!("cannot unmount {}: {cause}", volume.display())),
        }
    }
    Ok(())
}
