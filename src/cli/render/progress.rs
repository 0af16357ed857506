//! Shows the progress of a memory trial or of a pull on standard error while a call waits for it.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::output::{print_stderr, write_and_flush};
use crate::cli::client::Client;
use crate::cli::pod_view::{PodView, state};
use crate::formats::proto;
use crate::model::{approximate_bytes, duration_text, escape_control};
use crate::v1::{self, container_state::State};

/// The pod is polled this often. Most resizes finish before the first poll.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Unless it is on a terminal, a pull prints a line this often.
const PULL_LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR_WIDTH: u128 = 16;
const CLEAR_LINE: &str = "\r\x1b[K";

/// Awaits `call`, and meanwhile shows any trial or pull of the named pod.
pub async fn show_during<T>(
    client: Client,
    namespace: String,
    name: String,
    call: impl Future<Output = T>,
) -> T {
    let is_terminal =
        io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut progress = Progress { is_terminal, shown: None, pull_shown_at: None };
    // `follow` only reads and prints, so it is safe to cancel.
    let result = tokio::select! {
        result = call => result,
        never = progress.follow(client, v1::GetPodRequest { namespace, name, with_usage: is_terminal }) => match never {},
    };
    progress.show(None);
    result
}

struct Progress {
    /// On a terminal, one line is redrawn. Otherwise, each trial prints one line.
    is_terminal: bool,
    shown: Option<v1::Trial>,
    pull_shown_at: Option<Instant>,
}

impl Progress {
    async fn follow(&mut self, mut client: Client, request: v1::GetPodRequest) -> Infallible {
        // Hundreds of pods may wait in the queue, and are not found until they are admitted.
        let mut is_missing = false;
        loop {
            tokio::time::sleep(if is_missing || (self.shown.is_some() && !self.is_terminal) {
                POLL_INTERVAL * 5
            } else {
                POLL_INTERVAL
            })
            .await;
            // Errors are ignored here, because the main call reports them.
            let pod = client.get_pod(request.clone()).await.ok().and_then(|reply| reply.into_inner().pod);
            is_missing = pod.is_none();
            self.show(pod.map(PodView::from).as_ref());
        }
    }

    fn show(&mut self, pod: Option<&PodView>) {
        self.show_pull(pod.and_then(pull_line));
        let trial = pod.and_then(|pod| Some((pod, pod.status.trial.as_ref()?)));
        match trial {
            Some((pod, trial)) if self.is_terminal => draw(&live_line(pod, trial, jiff::Timestamp::now())),
            Some((pod, trial)) if self.shown.as_ref() != Some(trial) => {
                print_stderr(format_args!("{} for {}", heading(pod, trial), duration_text(window(trial))));
            }
            None if self.is_terminal && self.shown.is_some() => draw(""),
            _ => {}
        }
        self.shown = trial.map(|(_, trial)| trial.clone());
    }

    fn show_pull(&mut self, line: Option<String>) {
        match line {
            Some(line) if self.is_terminal => draw(&escape_control(&line)),
            Some(line) if self.pull_shown_at.is_none_or(|at| at.elapsed() >= PULL_LINE_INTERVAL) => {
                print_stderr(line)
            }
            None if self.pull_shown_at.take().is_some() && self.is_terminal => return draw(""),
            _ => return,
        }
        self.pull_shown_at = Some(Instant::now());
    }
}

fn pull_line(pod: &PodView) -> Option<String> {
    let pulls = pod.containers().filter_map(|(spec, status)| match state(status)? {
        State::Waiting(waiting) if waiting.reason == "Pulling" && waiting.message.is_empty() => {
            Some(spec.image.clone())
        }
        State::Waiting(waiting) if waiting.reason == "Pulling" => {
            Some(format!("{} ({})", spec.image, waiting.message))
        }
        _ => None,
    });
    Some(format!("pod/{} pulling {}", pod.metadata.name, pulls.reduce(|all, next| format!("{all}, {next}"))?))
}

/// Redraws the line. Wrapping is turned off while it is written, because a wrapped line could not be cleared.
fn draw(line: &str) {
    let _ = write_and_flush(io::stderr(), format!("{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
}

fn window(trial: &v1::Trial) -> Duration {
    trial.window.and_then(|window| window.try_into().ok()).unwrap_or_default()
}

fn heading(pod: &PodView, trial: &v1::Trial) -> String {
    let container = Some(&trial.container).filter(|name| !name.is_empty() && pod.containers().count() > 1);
    let place = container.map(|name| format!(" on {name}")).unwrap_or_default();
    format!("pod/{} trying out {}{place}", pod.metadata.name, approximate_bytes(trial.limit_bytes))
}

fn live_line(pod: &PodView, trial: &v1::Trial, now: jiff::Timestamp) -> String {
    let elapsed = proto::time(trial.start_time).and_then(|start| now.duration_since(start).try_into().ok());
    let elapsed: Duration = elapsed.unwrap_or_default();
    let window = window(trial);
    let filled = elapsed.as_millis() * BAR_WIDTH / window.as_millis().max(1);
    let bar: String = (0..BAR_WIDTH).map(|cell| if cell < filled { '#' } else { '.' }).collect();
    let pinned = (pod.containers())
        .filter(|(container, _)| trial.container.is_empty() || container.name == trial.container)
        .filter_map(|(_, status)| Some(status.usage?.pinned_memory_bytes));
    let extension = if elapsed > window + POLL_INTERVAL * 2 { ", not settled yet" } else { "" };
    format!(
        "{} [{bar}] {:.1}s of {}, {} pinned{extension}",
        heading(pod, trial),
        elapsed.as_secs_f64(),
        duration_text(window),
        approximate_bytes(pinned.sum())
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{MI, definition};

    #[test]
    fn the_live_line_has_the_time_and_the_memory_of_the_container_on_trial() {
        let mut pod = PodView::from(definition("p", &["- -"; 2]).into_wire());
        let status = |pinned_memory_bytes| v1::ContainerStatus {
            usage: Some(v1::Usage { pinned_memory_bytes, ..Default::default() }),
            ..Default::default()
        };
        pod.status.container_statuses = vec![status(7 * MI), status(40 * MI)];
        let trial = v1::Trial {
            container: "c1".into(),
            limit_bytes: 64 * MI,
            window: Duration::from_secs(2).try_into().ok(),
            start_time: Some(prost_types::Timestamp::default()),
        };
        let at = |millis| live_line(&pod, &trial, jiff::Timestamp::from_millisecond(millis).unwrap());
        assert_eq!(at(500), "pod/p trying out 64Mi on c1 [####............] 0.5s of 2s, 40Mi pinned");
        assert!(at(3000).ends_with("[################] 3.0s of 2s, 40Mi pinned, not settled yet"));
    }
}
