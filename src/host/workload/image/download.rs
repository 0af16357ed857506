//! One pull of an image, on a thread of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use hyper::Method;
use serde::Deserialize;

use crate::host::timeout;
use crate::host::workload::adopted::unix_http;
use crate::host::workload::engine::Api;
use crate::host::workload::podman::{LIBPOD, encoded};
use crate::model::{approximate_bytes, duration_text};

/// How long a caller waits before it gets the progress in place of the result.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// Podman says nothing while it unpacks a layer, so this is long.
const SILENCE_TIMEOUT: Duration = Duration::from_mins(10);

pub enum Progress {
    Running(String),
    /// It has the name under which Podman has stored the image.
    Done(Result<String, String>),
}

pub struct Download {
    image: String,
    state: Mutex<State>,
    has_ended: Condvar,
}

struct State {
    layers: BTreeMap<String, Bytes>,
    last_news: Instant,
    /// An error that Podman has sent after its answer had begun.
    error: Option<String>,
    result: Option<Result<String, String>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Bytes {
    current: u64,
    total: u64,
}

/// A line of Podman's answer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    id: String,
    status: String,
    progress_detail: Bytes,
    /// It is this for an error after the first line, and `message` for one before.
    error: Option<String>,
    message: Option<String>,
}

impl Download {
    /// The download stops once the last reference to it is dropped.
    pub fn start(api: Arc<Api>, image: &str) -> Result<Arc<Self>, String> {
        let download = Arc::new(Self::new(image));
        let (own, image) = (Arc::downgrade(&download), image.to_owned());
        let run = move || {
            let result = match pull(&api, &image, &own) {
                // Manifests count on Docker Hub for a short name. Podman's own settings come first.
                Err(why) if why.contains("short-name") => pull(&api, &format!("docker.io/{image}"), &own),
                result => result,
            };
            if let Some(download) = own.upgrade() {
                download.state().result = Some(result);
                download.has_ended.notify_all();
            }
        };
        std::thread::Builder::new().name("pull".into()).spawn(run).map_err(|cause| cause.to_string())?;
        Ok(download)
    }

    fn new(image: &str) -> Self {
        let state = State { layers: BTreeMap::new(), last_news: Instant::now(), error: None, result: None };
        Self { image: image.to_owned(), state: Mutex::new(state), has_ended: Condvar::new() }
    }

    pub fn is_fetching(&self, image: &str) -> bool {
        self.image == image && self.state().result.is_none()
    }

    pub fn wait(&self) -> Progress {
        let waited =
            self.has_ended.wait_timeout_while(self.state(), REPORT_INTERVAL, |state| state.result.is_none());
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.result.clone().map_or_else(|| Progress::Running(state.describe()), Progress::Done)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn take_line(&mut self, line: &[u8]) {
        let Line { id, status, progress_detail, error, message } =
            serde_json::from_slice(line).unwrap_or_default();
        self.last_news = Instant::now();
        self.error = error.or(message).or(self.error.take());
        if progress_detail.total > 0 {
            self.layers.insert(id, progress_detail);
        } else if let Some(layer) = self.layers.get_mut(&id).filter(|_| status == "Download complete") {
            layer.current = layer.total;
        }
    }

    /// The total is that of the layers that have begun to arrive.
    fn describe(&self) -> String {
        let sum = |part: fn(&Bytes) -> u64| self.layers.values().map(part).fold(0, u64::saturating_add);
        match (sum(|layer| layer.current), sum(|layer| layer.total)) {
            (_, 0) => String::new(),
            (current, total) => format!("{} of {}", approximate_bytes(current), approximate_bytes(total)),
        }
    }
}

fn pull(api: &Api, image: &str, download: &Weak<Download>) -> Result<String, String> {
    let socket = api.endpoint.socket()?;
    // Only in this mode does Podman count bytes.
    let path = format!("{LIBPOD}/images/pull?compatMode=true&reference={}", encoded(image));
    let take_line = |line: &[u8]| {
        if let Some(download) = download.upgrade() {
            download.state().take_line(line);
        }
    };
    let until_silent_or_unwanted = async {
        while download
            .upgrade()
            .is_some_and(|download| download.state().last_news.elapsed() < SILENCE_TIMEOUT)
        {
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    };
    // Closing the connection makes Podman give the pull up.
    let exchange = async {
        tokio::select! {
            status = unix_http::read_lines(&socket, Method::POST, &path, take_line) => status.map_err(|error| api.explain(&socket, error)),
            () = until_silent_or_unwanted => Err(format!("nothing has arrived for {}", duration_text(SILENCE_TIMEOUT))),
        }
    };
    let status = timeout::block_on(Duration::MAX, exchange)
        .map_err(|cause| cause.to_string())?
        .ok_or("it has timed out")??;
    match download.upgrade().and_then(|download| download.state().error.take()) {
        Some(why) => Err(why),
        None if status.is_success() => Ok(image.to_owned()),
        None => Err(format!("Podman answers {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_adds_up_the_layers_and_keeps_an_error() {
        let download = Download::new("app");
        let mut state = download.state();
        state.take_line(br#"{"status":"Pulling fs layer","progressDetail":{},"id":"a"}"#);
        assert_eq!(state.describe(), "");
        state.take_line(
            br#"{"status":"Downloading","progressDetail":{"current":1048576,"total":4194304},"id":"a"}"#,
        );
        state.take_line(
            br#"{"status":"Downloading","progressDetail":{"current":1048576,"total":2097152},"id":"b"}"#,
        );
        assert_eq!(state.describe(), "2Mi of 6Mi");
        state.take_line(br#"{"errorDetail":{"message":"reset"},"error":"reset"}"#);
        state.take_line(br#"{"status":"Download complete","progressDetail":{},"id":"a"}"#);
        assert_eq!((state.describe(), state.error.as_deref()), ("5Mi of 6Mi".to_owned(), Some("reset")));
    }
}
