//! `resizectl doctor`, which checks the machine and the daemon, and changes nothing.

mod cgroups;
mod config;
mod daemon;
mod disk;
mod finding;
mod kernel;
mod pods;

use self::finding::{Finding, bad, good};
use crate::cli::render::output::{escape_control, print};
use crate::cli::render::style::{Style, Tone};
use crate::cli::{Context, Exit, Failure};
use crate::host::cgroup::Mount;
use crate::v1;

pub async fn run(context: &Context) -> Result<Exit, Failure> {
    let (socket, node) = daemon::socket(context).await;
    // With --server, the daemon runs on another machine, so this one is not checked.
    let mut findings = if context.server.is_some() { Vec::new() } else { machine(node.as_ref()) };
    findings.push(("socket", socket));
    if let Some(node) = &node {
        findings.push(("keeper", daemon::keeper(node)));
        findings.push(("scheduler", daemon::scheduler(node)));
        findings.extend(daemon::static_objects(node).map(|finding| ("static pods", finding)));
        findings.extend(pods::check(context).await);
    }

    let style = Style::for_stdout();
    for (subject, Finding { tone, text }) in &findings {
        let word = match tone {
            Tone::Bad => "FAIL",
            Tone::Warning => "warn",
            _ => "ok  ",
        };
        print(format_args!("{}  {subject:<12} {}", style.paint(*tone, word), escape_control(text)))?;
    }
    let has_failure = findings.iter().any(|(_, finding)| finding.tone == Tone::Bad);
    Ok(if has_failure { Exit::FAILED } else { Exit::SUCCESS })
}

fn machine(node: Option<&v1::Node>) -> Vec<(&'static str, Finding)> {
    let mut findings = Vec::new();
    match Mount::find() {
        Err(why) => findings.push(("cgroups", bad(why.to_string()))),
        Ok(mount) => findings.extend([
            ("kernel", kernel::features(&mount, node)),
            ("cgroups", good(format!("version 2, on {}", mount.point().display()))),
            ("controllers", cgroups::controllers(mount.point())),
            ("delegation", cgroups::delegation(&mount, node)),
            ("swap", cgroups::swap(&mount)),
            ("leftovers", cgroups::leftovers(&mount, node)),
            ("protection", cgroups::protection(&mount, node)),
        ]),
    }
    findings.extend([
        ("pressure", kernel::pressure()),
        ("config", config::file()),
        ("disk", disk::state_disk(node)),
    ]);
    findings
}
