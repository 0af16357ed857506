//! Who is calling, and what they may do. The socket's mode keeps others out too, but a mode can be changed.

use std::fmt;
use std::net::SocketAddr;

use nix::unistd::{getegid, geteuid};
use tonic::{Request, Status};

use crate::model::{Access, AccessRole, Author, Credentials, Invalid};
use crate::v1::{self, readiness_probe::Test};

impl AccessRole {
    /// The lowest role that may call `path`. A call that is not listed is for admins.
    fn needed_for(path: &str) -> Self {
        let services = ["/resizelet.v1.ResizeletService/", "/resizelet.v1.HostService/"];
        match services.iter().find_map(|service| path.strip_prefix(service)) {
            Some(
                "GetPod"
                | "ListPods"
                | "WatchPods"
                | "GetNode"
                | "ListEvents"
                | "ListPriorityClasses"
                | "ListNamespaces"
                | "ListLimitRanges"
                | "ListResourceQuotas"
                | "ListWorkloads"
                | "GetHistory"
                | "ListAdoptionRules",
            ) => Self::Read,
            Some("ResizePod" | "CancelResize" | "ParkPod" | "WakePod" | "RecommendPod") => Self::Resize,
            None if path.starts_with("/grpc.health.") || path.starts_with("/grpc.reflection.") => Self::Read,
            _ => Self::Admin,
        }
    }
}

/// The other end of a connection, as the kernel or its certificate says.
#[derive(Debug, Clone)]
pub enum Identity {
    Local {
        credentials: Credentials,
        groups: Vec<u32>,
        /// `None` if it is in a pid namespace that the daemon cannot see into.
        pid: Option<i32>,
    },
    Remote {
        names: Vec<String>,
        address: SocketAddr,
    },
}

impl Access {
    pub fn role_of(&self, identity: &Identity) -> Option<AccessRole> {
        match identity {
            Identity::Local { credentials, .. } if [0, geteuid().as_raw()].contains(&credentials.uid) => {
                Some(AccessRole::Admin)
            }
            Identity::Local { credentials, groups, .. } => {
                groups.iter().chain([&credentials.gid]).filter_map(|gid| self.groups.get(gid)).max().copied()
            }
            Identity::Remote { names, .. } => {
                names.iter().filter_map(|name| self.certificates.get(name)).max().copied()
            }
        }
    }

    pub fn authorize(&self, identity: &Identity, path: &str) -> Result<Caller, Status> {
        let needed = AccessRole::needed_for(path);
        let call = path.rsplit('/').next().unwrap_or_default();
        match self.role_of(identity) {
            Some(role) if role >= needed => Ok(Caller { identity: identity.clone(), role }),
            Some(role) => Err(Status::permission_denied(format!(
                "{identity} has the role {}, and {call} needs {}",
                role.name(),
                needed.name()
            ))),
            None => Err(Status::permission_denied(format!(
                "permission denied: {identity} has no role on this resizelet. Try sudo, or grant one under access in its config"
            ))),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { credentials, pid: Some(pid), .. } => {
                write!(f, "user {} (pid {pid})", credentials.uid)
            }
            Self::Local { credentials, .. } => write!(f, "user {}", credentials.uid),
            Self::Remote { names, address } => write!(
                f,
                "certificate {} (from {address})",
                names.first().map_or("with no name", |name| name)
            ),
        }
    }
}

/// Each request that reaches a service carries one.
#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
    pub role: AccessRole,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::permission_denied("the caller's identity is not known"))
    }

    /// The daemon itself, for what its config asks for.
    pub fn daemon() -> Self {
        let credentials = Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        Self {
            identity: Identity::Local { credentials, groups: Vec::new(), pid: None },
            role: AccessRole::Admin,
        }
    }

    /// The user that the caller's processes run as. A certificate names no local user, so it gets the
    /// daemon's.
    pub fn credentials(&self) -> Credentials {
        match self.identity {
            Identity::Local { credentials, .. } => credentials,
            Identity::Remote { .. } => Credentials { uid: geteuid().as_raw(), gid: getegid().as_raw() },
        }
    }

    pub fn pid(&self) -> Option<i32> {
        if let Identity::Local { pid, .. } = self.identity { pid } else { None }
    }

    pub fn author(&self, attribution: Option<v1::Attribution>) -> Result<Author, Invalid> {
        let v1::Attribution { controller, reason } = attribution.unwrap_or_default();
        Author::new(self.identity.to_string(), controller, reason)
    }

    /// Guards a request field that needs a higher role than the call itself.
    pub fn require_admin(&self, field: &str) -> Result<(), Status> {
        let refusal =
            || format!("{} has the role {}, and {field} needs admin", self.identity, self.role.name());
        if self.role == AccessRole::Admin { Ok(()) } else { Err(Status::permission_denied(refusal())) }
    }

    /// An environment and a probe's headers often hold secrets, so only admins see them.
    pub fn redact(&self, mut pod: v1::Pod) -> v1::Pod {
        if let Some(spec) = pod.spec.as_mut().filter(|_| self.role < AccessRole::Admin) {
            for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
                container.env.clear();
                if let Some(v1::ReadinessProbe { test: Some(Test::Http(http)), .. }) =
                    &mut container.readiness_probe
                {
                    http.headers.clear();
                }
            }
        }
        pod
    }
}
