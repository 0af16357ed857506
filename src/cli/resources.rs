//! The flags that set requests and limits, and other values that several commands take.

use crate::model::{
    CEILING_ANNOTATION, Change, Invalid, PerResource, Quantity, Resource, ResourceChanges, ceiling_text,
    parse_ceiling, parse_pairs, reject,
};

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceFlags {
    /// CPU request and limit together, such as 500m or 2
    #[arg(long, value_name = "QUANTITY", allow_hyphen_values = true)]
    cpu: Option<String>,
    /// Memory request and limit together, such as 256Mi or 1Gi
    #[arg(long, value_name = "QUANTITY", allow_hyphen_values = true)]
    memory: Option<String>,
    /// Requests, such as cpu=500m,memory=128Mi; "none" removes one
    #[arg(long, value_name = "LIST")]
    requests: Vec<String>,
    /// Limits, such as cpu=1,memory=none
    #[arg(long, value_name = "LIST")]
    limits: Vec<String>,
    /// Limits that reserve nothing, such as cpu=1,memory=2Gi; any number of pods with a cap fit on the node
    #[arg(long, value_name = "LIST", conflicts_with_all = ["cpu", "memory", "requests", "limits"])]
    cap: Vec<String>,
    /// Raise the memory limit by itself, up to this size, before the kernel would kill; "none" turns that off
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory_ceiling: Option<String>,
}

impl ResourceFlags {
    pub fn changes(&self) -> Result<ResourceChanges, Invalid> {
        if !self.cap.is_empty() {
            let requests = PerResource::from_fn(|_| Change::Set(0));
            return Ok(ResourceChanges { requests, limits: self.list_changes("--cap", &self.cap)? });
        }
        Ok(ResourceChanges {
            requests: self.list_changes("--requests", &self.requests)?,
            limits: self.list_changes("--limits", &self.limits)?,
        })
    }

    pub fn ceiling(&self) -> Result<Change, Invalid> {
        let Some(text) = &self.memory_ceiling else { return Ok(Change::Keep) };
        Ok(parse_ceiling(text)
            .map_err(|why| why.within("--memory-ceiling"))?
            .map_or(Change::Remove, Change::Set))
    }

    /// The annotation that gives a new pod its ceiling, if the flag is given.
    pub fn ceiling_annotation(&self) -> Result<Option<(String, String)>, Invalid> {
        let ceiling = Some(self.ceiling()?).filter(|&ceiling| ceiling != Change::Keep);
        Ok(ceiling.map(|ceiling| (CEILING_ANNOTATION.to_owned(), ceiling_text(ceiling.applied_to(None)))))
    }

    /// Combines `--requests` or `--limits` with `--cpu` and `--memory`.
    fn list_changes(&self, flag: &str, values: &[String]) -> Result<PerResource<Change>, Invalid> {
        let shorthand = PerResource { cpu: &self.cpu, memory: &self.memory };
        let listed = match values {
            [] => PerResource::default(),
            _ => parse_pairs(&values.join(","), change).map_err(|why| why.within(flag))?,
        };
        let mut changes = PerResource::default();
        for resource in Resource::ALL {
            changes[resource] = match (shorthand[resource], listed[resource]) {
                (Some(_), Some(_)) => {
                    reject!("--{resource} sets both request and limit, so {flag} cannot name {resource} too")
                }
                (Some(text), None) => {
                    change(resource, text).map_err(|why| why.within(format_args!("--{resource}")))?
                }
                (None, listed) => listed.unwrap_or_default(),
            };
        }
        Ok(changes)
    }
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

fn change(resource: Resource, text: &str) -> Result<Change, Invalid> {
    match text.trim() {
        "none" => Ok(Change::Remove),
        _ => Ok(Change::Set(Quantity::parse(resource, text)?.amount)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures;

    #[test]
    fn flags_combine_unless_they_clash() {
        let mut flags =
            ResourceFlags { cpu: Some("2".into()), limits: vec!["memory=none".into()], ..Default::default() };
        assert_eq!(flags.changes().unwrap(), fixtures::change("", "2 =/-").containers[0].1);
        flags.requests.push("cpu=1".into());
        assert!(flags.changes().unwrap_err().0.contains("--requests cannot name cpu too"));
    }
}
