//! Who is calling, and what they may do. The socket's mode keeps others out too, but a mode can be changed.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use nix::unistd::{getegid, geteuid};
use tonic::{Request, Status};

use crate::model::{
    Access, AccessRole, Author, Confinement, Credentials, DEFAULT_NAMESPACE, Invalid, PodDefinition, reject,
};
use crate::node::{Preconditions, Refusal, RequestOptions};
use crate::v1::{self, readiness_probe::Test};

/// A member of `runGroup` may make these calls on its own pods, whatever its role. Each of them must go through
/// [`Caller::preconditions`], and through [`Caller::confine`] if it takes a pod.
const CALLS_ON_OWN_PODS: [&str; 11] = [
    "CreatePod",
    "ApplyPod",
    "ResizePod",
    "CancelResize",
    "ParkPod",
    "WakePod",
    "DeletePod",
    "StreamLogs",
    "JoinContainer",
    "SignalContainer",
    "EditPodMetadata",
];

pub fn call_of(path: &str) -> Option<&str> {
    ["/resizelet.v1.ResizeletService/", "/resizelet.v1.HostService/"]
        .iter()
        .find_map(|service| path.strip_prefix(service))
}

impl AccessRole {
    /// The lowest role that may call `path`. A call that is not listed is for admins.
    fn needed_for(path: &str) -> Self {
        match call_of(path) {
            Some(
                "GetPod"
                | "ListPods"
                | "ListWaitingPods"
                | "WatchPods"
                | "WatchUsage"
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

    /// Returns `None` unless the caller is a member of `runGroup`.
    fn member_of(&self, identity: &Identity) -> Option<Member> {
        let Identity::Local { credentials: Credentials { uid, gid }, groups, .. } = identity else {
            return None;
        };
        let is_in = |group: &u32| group == gid || groups.contains(group);
        self.run_group.filter(is_in)?;
        let granted = self
            .run_namespaces
            .iter()
            .filter(|(_, to)| to.users.contains(uid) || to.groups.iter().any(is_in));
        let namespaces = [DEFAULT_NAMESPACE].into_iter().chain(granted.map(|(name, _)| name.as_str()));
        Some(Member {
            uid: *uid,
            groups: groups.clone(),
            namespaces: namespaces.map(str::to_owned).collect(),
        })
    }

    pub fn authorize(&self, identity: &Identity, path: &str) -> Result<Caller, Status> {
        let needed = AccessRole::needed_for(path);
        let call = path.rsplit('/').next().unwrap_or_default();
        let caller = |role, confined| Ok(Caller { identity: identity.clone(), role, confined });
        let member = || {
            self.member_of(identity)
                .filter(|_| call_of(path).is_some_and(|call| CALLS_ON_OWN_PODS.contains(&call)))
        };
        match self.role_of(identity) {
            Some(role) if role >= needed => caller(role, None),
            Some(role) if let Some(member) = member() => caller(role, Some(member)),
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
    /// This is set if the role is not enough for the call, and `runGroup` allows it.
    confined: Option<Member>,
}

#[derive(Clone)]
struct Member {
    uid: u32,
    groups: Vec<u32>,
    /// It may create pods in these.
    namespaces: Vec<String>,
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
            confined: None,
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

    pub fn visible_pid(&self) -> Result<i32, Invalid> {
        match self.identity {
            Identity::Local { pid: Some(pid), .. } => Ok(pid),
            _ => reject!(
                "resizelet cannot see your process, which is on another machine or in another pid namespace"
            ),
        }
    }

    /// The user to whose pods this call is confined, if it is.
    pub fn confined_user(&self) -> Option<u32> {
        self.confined.as_ref().map(|member| member.uid)
    }

    /// What must hold for the pod that the call is about. The node checks it in the step that makes the change.
    pub fn preconditions(&self, given: Option<v1::Preconditions>) -> Result<Preconditions, Invalid> {
        let v1::Preconditions { uid, generation } = given.unwrap_or_default();
        let uid = uid
            .map(|uid| uid.parse().map_err(|_| Invalid(format!("{uid:?} is not a pod's uid"))))
            .transpose()?;
        Ok(Preconditions { uid, generation, user: self.confined_user() })
    }

    pub fn options(
        &self,
        given: Option<v1::Preconditions>,
        attribution: Option<v1::Attribution>,
    ) -> Result<RequestOptions, Invalid> {
        Ok(RequestOptions {
            expected: self.preconditions(given)?,
            author: Arc::new(self.author(attribution)?),
        })
    }

    /// Makes the pod a confined one if the call is confined, or refuses it.
    pub fn confine(&self, pod: &mut PodDefinition) -> Result<(), Refusal> {
        let Some(Member { uid, groups, namespaces }) = &self.confined else { return Ok(()) };
        let result = if !geteuid().is_root() {
            Err(Invalid("only a resizelet that runs as root can run the pods of runGroup".to_owned()))
        } else if namespaces.contains(&pod.key.namespace) {
            pod.confine(*uid, Confinement { groups: groups.clone() })
        } else {
            Err(Invalid(format!(
                "user {uid} may run pods only in: {}. An admin grants more with access.runNamespaces in the config",
                namespaces.join(", ")
            )))
        };
        result.map_err(|why| Refusal::Forbidden(why.within(&pod.key)))
    }

    /// Guards a request field that reaches beyond the caller's own pods.
    pub fn require_unconfined(&self, what: &str) -> Result<(), Refusal> {
        match self.confined {
            Some(_) => Err(Refusal::Forbidden(Invalid(format!("being in runGroup does not allow {what}")))),
            None => Ok(()),
        }
    }

    fn author(&self, attribution: Option<v1::Attribution>) -> Result<Author, Invalid> {
        let v1::Attribution { controller, reason } = attribution.unwrap_or_default();
        Author::new(self.identity.to_string(), controller, reason)
    }

    /// Guards a request field that needs a higher role than the call itself.
    pub fn require_admin(&self, field: &str) -> Result<(), Status> {
        let refusal =
            || format!("{} has the role {}, and {field} needs admin", self.identity, self.role.name());
        if self.role == AccessRole::Admin { Ok(()) } else { Err(Status::permission_denied(refusal())) }
    }

    /// An environment and a probe's headers often hold secrets, so only admins and the pod's owner see them.
    pub fn redact(&self, mut pod: v1::Pod) -> v1::Pod {
        let owner = pod.status.as_ref().and_then(|status| status.owner_uid);
        let is_own =
            matches!(self.identity, Identity::Local { credentials, .. } if owner == Some(credentials.uid));
        if let Some(spec) = pod.spec.as_mut().filter(|_| self.role < AccessRole::Admin && !is_own) {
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
