//! Works out as whom an image runs, from the pod, the image's `USER` and the image's own account files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::ImageRequest;
use crate::model::{ContainerSpec, PodImages};

const MAX_ACCOUNT_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

pub fn of(request: &ImageRequest) -> Result<User, String> {
    let [passwd, group] =
        ["etc/passwd", "etc/group"].map(|name| read_in(&request.root, name).unwrap_or_default());
    resolve(&request.container, &request.images, &request.config.user, &passwd, &group)
}

/// The image is not trusted: a link must not lead out of it, and a pipe must not block the read.
fn read_in(root: &Path, name: &str) -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file =
        File::from(openat2(File::open(root).ok()?, name, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?);
    let mut bytes = Vec::new();
    file.take(MAX_ACCOUNT_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A line of `passwd` or `group`. The third field is the id, and the fourth the user's group or the group's members.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    fourth: &'a str,
}

fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    file.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some(Entry { name: fields.next()?, id: fields.nth(1)?.parse().ok()?, fourth: fields.next()? })
    })
}

fn resolve(
    container: &ContainerSpec,
    images: &PodImages,
    of_image: &str,
    passwd: &str,
    group: &str,
) -> Result<User, String> {
    let security = &container.image_options.security;
    let of_pod = container.run_as_user.map(|uid| uid.to_string());
    let given = of_pod.as_deref().unwrap_or(of_image);
    let (user_name, group_name) = given.split_once(':').unwrap_or((given, ""));
    // To the kernel, an id of all ones means "leave it as it is", which would be root.
    let id_of = |name: &str, file: &str, what: &str| {
        let id = name
            .parse()
            .ok()
            .or_else(|| entries(file).find(|entry| entry.name == name).map(|entry| entry.id));
        id.filter(|&id| id != u32::MAX)
            .ok_or_else(|| format!("the image runs as the {what} {name:?}, which it does not have"))
    };
    let uid = if user_name.is_empty() { 0 } else { id_of(user_name, passwd, "user")? };
    if security.run_as_non_root && uid == 0 {
        return Err("it has runAsNonRoot, and the image runs as root; give it a runAsUser".to_owned());
    }
    let account = entries(passwd).find(|entry| entry.id == uid);
    let gid = match security.run_as_group {
        Some(gid) => gid,
        None if !group_name.is_empty() => id_of(group_name, group, "group")?,
        None => account.as_ref().map_or(Ok(0), |account| id_of(account.fourth, group, "group"))?,
    };
    let member = account.filter(|_| !images.ignores_image_groups).map(|account| account.name);
    let joined = entries(group).filter(|entry| entry.fourth.split(',').any(|name| Some(name) == member));
    let mut groups: Vec<u32> = joined.map(|entry| entry.id).chain([gid]).chain(images.fs_group).collect();
    groups.extend(&images.supplemental_groups);
    groups.sort_unstable();
    groups.dedup();
    Ok(User { uid, gid, groups })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:70:71::/app:/bin/sh\n";
    const GROUP: &str = "root:x:0:\napp:x:71:\nlogs:x:72:other,app\n";

    fn user(
        of_image: &str,
        edit: impl FnOnce(&mut ContainerSpec, &mut PodImages),
    ) -> Result<(u32, u32, Vec<u32>), String> {
        let (mut container, mut images) = (ContainerSpec::default(), PodImages::default());
        edit(&mut container, &mut images);
        resolve(&container, &images, of_image, PASSWD, GROUP).map(|user| (user.uid, user.gid, user.groups))
    }

    #[test]
    fn the_images_user_is_looked_up_in_the_images_files() {
        assert_eq!(user("", |_, _| ()), Ok((0, 0, vec![0])));
        assert_eq!(user("app", |_, _| ()), Ok((70, 71, vec![71, 72])));
        assert_eq!(user("70:logs", |_, _| ()), Ok((70, 72, vec![72])));
        assert_eq!(user("65535:65535", |_, _| ()), Ok((65535, 65535, vec![65535])));
        for unknown in ["nobody", "app:wheel", "4294967295"] {
            assert!(user(unknown, |_, _| ()).unwrap_err().contains("which it does not have"));
        }
    }

    #[test]
    fn the_pod_overrides_the_image() {
        assert_eq!(user("app:logs", |own, _| own.run_as_user = Some(5)), Ok((5, 0, vec![0])));
        let strict = |own: &mut ContainerSpec, images: &mut PodImages| {
            own.image_options.security.run_as_group = Some(9);
            *images = PodImages {
                fs_group: Some(8),
                supplemental_groups: vec![7],
                ignores_image_groups: true,
                volumes: Vec::new(),
            };
        };
        assert_eq!(user("app", strict), Ok((70, 9, vec![7, 8, 9])));
        let non_root =
            |own: &mut ContainerSpec, _: &mut PodImages| own.image_options.security.run_as_non_root = true;
        assert!(user("app", non_root).is_ok());
        assert!(user("root", non_root).unwrap_err().contains("runAsNonRoot"));
    }

    #[test]
    fn a_link_in_the_image_does_not_lead_to_the_hosts_accounts() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc", root.path().join("etc")).unwrap();
        assert!(Path::new("/etc/passwd").exists());
        assert_eq!(read_in(root.path(), "etc/passwd"), None);
    }
}
