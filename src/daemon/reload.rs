//! Reloads the config of a running daemon. Either the whole new config takes effect, or none of it does.

use std::error::Error;
use std::sync::Arc;

use tokio::sync::{oneshot, watch};
use tokio_rustls::rustls::ServerConfig;

use super::startup;
use super::static_objects::StaticObjects;
use crate::config::{Config, Flags};
use crate::daemon::event_loop::{Handle, RootUpkeep};
use crate::formats::manifest::Manifest;
use crate::host::cgroup::Root;
use crate::model::{Access, Invalid, reject};
use crate::transport::{DialAddress, Dialer, Socket};
use crate::v1::resizelet_service_client::ResizeletServiceClient;
use crate::v1::{GetNodeRequest, ReloadConfigRequest};

/// The parts of a running daemon that a reload can change.
pub struct Reloadable<'a> {
    pub flags: Flags,
    /// This is the config with which the daemon started.
    pub config: &'a Config,
    pub root: &'a Root,
    pub daemon: &'a Handle,
    pub upkeep: &'a RootUpkeep,
    pub socket: &'a Socket,
    pub static_objects: Arc<StaticObjects>,
    pub access: watch::Sender<Access>,
    pub certificates: Option<watch::Sender<Arc<ServerConfig>>>,
}

impl Reloadable<'_> {
    /// The result goes to `reply` once the static objects have been applied.
    pub fn reload(&self, reply: Option<oneshot::Sender<Result<(), Invalid>>>) {
        let result = self.try_reload();
        match &result {
            Ok(_) => tracing::info!("the config is reloaded"),
            Err(why) => tracing::error!("the old config stays in force: {why}"),
        }
        let static_objects = Arc::clone(&self.static_objects);
        tokio::spawn(async move {
            let result = match result {
                Ok(manifests) => {
                    static_objects.apply(Ok(manifests)).await;
                    Ok(())
                }
                Err(why) => Err(why),
            };
            reply.map(|reply| reply.send(result))
        });
    }

    /// Returns the manifests of `staticPodPath`.
    fn try_reload(&self) -> Result<Option<Vec<Manifest>>, Invalid> {
        let config = Config::load(self.flags.clone())?;
        if let Some(key) = self.config.first_change_that_needs_restart(&config) {
            reject!("a change of {key} needs a restart, which disturbs no workload");
        }
        let manifests = config.static_manifests().inspect_err(|why| self.static_objects.report(why))?;
        let policy = startup::policy(&config, self.root).map_err(|why| Invalid(why.to_string()))?;
        let certificates = config.listen.as_ref().map(|(_, files)| files.server_config()).transpose()?;
        self.socket
            .open_to_all(!config.access.groups.is_empty())
            .map_err(|why| Invalid(format!("cannot set the socket's mode: {why}")))?;

        if let Some(listener) = &self.certificates
            && let Some(renewed) = certificates
        {
            drop(listener.send(renewed));
        }
        self.upkeep.set_limit(config.root_memory_limit(&policy), policy.trial_window);
        self.access.send_replace(config.access);
        self.daemon.set_policy(policy);
        Ok(manifests)
    }
}

/// Runs `resizelet reload`. Unlike SIGHUP, it waits for the result and reports a failure.
pub fn command(config: &Config) -> Result<(), Box<dyn Error>> {
    let dialer = Dialer { address: DialAddress::Unix(std::path::absolute(&config.socket)?), tls: None };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let channel = dialer
            .dial()
            .await
            .map_err(|why| format!("cannot reach resizelet on {}: {why}", config.socket.display()))?;
        let mut client = ResizeletServiceClient::new(channel);
        match client.reload_config(ReloadConfigRequest {}).await {
            Ok(_) => {}
            Err(status) if status.code() == tonic::Code::InvalidArgument => reject!("{}", status.message()),
            Err(status) => return Err(status.message().into()),
        }
        let node = client.get_node(GetNodeRequest {}).await.map_err(|status| status.message().to_owned())?;
        match node.into_inner().node.unwrap_or_default().static_problems.join("; ") {
            none if none.is_empty() => Ok(()),
            problems => {
                Err(format!("the config is reloaded, but not all of staticPodPath is applied: {problems}")
                    .into())
            }
        }
    })
}
