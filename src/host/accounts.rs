//! Looks up the users and groups that people give by name or by number.

use nix::unistd::{Group, User};

use crate::model::{Invalid, reject};

pub fn user_id(user: &str) -> Result<u32, Invalid> {
    if let Ok(uid) = user.parse() {
        return Ok(uid);
    }
    match User::from_name(user) {
        Ok(Some(found)) => Ok(found.uid.as_raw()),
        _ => reject!("there is no user {user:?}"),
    }
}

pub fn group_id(group: &str) -> Result<u32, Invalid> {
    if let Ok(gid) = group.parse() {
        return Ok(gid);
    }
    match Group::from_name(group) {
        Ok(Some(found)) => Ok(found.gid.as_raw()),
        _ => reject!("there is no group {group:?}; make it with: groupadd --system {group}"),
    }
}
