//! Reads the config's `access` section, which gives roles to groups and certificates.

use crate::formats::manifest::Field;
use crate::host::accounts::{group_id, user_id};
use crate::model::{Access, AccessRole, DEFAULT_NAMESPACE, Grant, Invalid, check_dns_label, check_subdomain};

pub fn read(field: &Field<'_>) -> Result<Access, Invalid> {
    let fields = field.mapping(&["readGroup", "resizeGroup", "runGroup", "runNamespaces", "certificates"])?;
    let mut access = Access::default();
    for (key, role) in [("readGroup", AccessRole::Read), ("resizeGroup", AccessRole::Resize)] {
        if let Some(group) = fields.get(key) {
            access.groups.extend([(group.parsed(group_id)?, role)]);
        }
    }
    access.run_group = fields.read("runGroup", |field| field.parsed(group_id))?;
    if let Some(gid) = access.run_group {
        access.groups.entry(gid).or_insert(AccessRole::Read);
    }
    if let Some(namespaces) = fields.get("runNamespaces") {
        if access.run_group.is_none() {
            return Err(namespaces.error("it grants namespaces to members of runGroup, and that is not set"));
        }
        for (name, field) in namespaces.any_mapping()?.entries() {
            check_dns_label("namespace", name).map_err(|why| field.error(why))?;
            if name == DEFAULT_NAMESPACE {
                return Err(
                    field.error("every member of runGroup may use the default namespace; a quota bounds it")
                );
            }
            access.run_namespaces.insert(name.to_owned(), grant(&field)?);
        }
    }
    if let Some(certificates) = fields.get("certificates") {
        for (name, role) in certificates.any_mapping()?.entries() {
            check_subdomain("DNS", name).map_err(|why| role.error(why))?;
            access.certificates.insert(name.to_owned(), role.choice(&AccessRole::NAMES)?);
        }
    }
    Ok(access)
}

fn grant(field: &Field<'_>) -> Result<Grant, Invalid> {
    let fields = field.mapping(&["users", "groups"])?;
    let ids = |key, id_of: fn(&str) -> Result<u32, Invalid>| {
        let items = fields.read(key, Field::items)?.unwrap_or_default();
        items.iter().map(|item| item.parsed(id_of)).collect::<Result<_, _>>()
    };
    Ok(Grant { users: ids("users", user_id)?, groups: ids("groups", group_id)? })
}
