//! Requests that change what is stored. Each is first applied to the node, and is answered only
//! once the result of the commit is known.

use tokio::sync::oneshot;

use super::pending_creates::{Create, PendingCreates};
use super::waiters::{Goal, Waiters};
use super::{Error, Io, Reply};
use crate::node::{Node, Patience, Refusal};

pub type Request<T> = Box<dyn FnOnce(&mut Node, &dyn Io) -> T + Send>;
type CommitReply = oneshot::Sender<Result<(), Error>>;

pub enum Change {
    /// A new pod, which may wait for room or for a quota.
    Create(Box<Create>),
    /// The caller waits until a pod has reached the goal that the request returns.
    Pod { request: Request<Result<Goal, Refusal>>, reply: Reply },
    /// The caller waits only for the commit.
    Store { request: Request<()>, reply: CommitReply },
}

/// A change that the node has applied or refused.
pub enum Uncommitted {
    Create { goal: Result<Goal, Refusal>, reply: Reply },
    Waits(Box<Create>),
    Pod { goal: Result<Goal, Refusal>, reply: Reply },
    Store { reply: CommitReply },
}

impl Change {
    pub(super) fn apply(self, node: &mut Node, io: &dyn Io) -> Uncommitted {
        match self {
            Self::Create(mut create) => {
                let now = io.now();
                let deadline = *create.deadline.get_or_insert(now.steady + create.wait);
                let patience = match create.wait.is_zero() {
                    true => Patience::None,
                    false if now.steady < deadline => Patience::Waits,
                    false => Patience::HasWaited,
                };
                match node
                    .create_or_queue(create.definition.clone(), create.options.clone(), patience, now)
                    .transpose()
                {
                    None => Uncommitted::Waits(create),
                    Some(result) => {
                        node.leave_queue(create.options.uid);
                        Uncommitted::Create {
                            goal: result.map(|uid| Goal::started(node, uid)),
                            reply: create.reply,
                        }
                    }
                }
            }
            Self::Pod { request, reply } => Uncommitted::Pod { goal: request(node, io), reply },
            Self::Store { request, reply } => {
                request(node, io);
                Uncommitted::Store { reply }
            }
        }
    }
}

impl Uncommitted {
    /// A send fails only if the caller has hung up, so its result is dropped.
    pub fn finish(self, committed: Result<(), Error>, waiters: &mut Waiters, pending: &mut PendingCreates) {
        match (self, committed) {
            (Self::Store { reply }, committed) => drop(reply.send(committed)),
            (Self::Create { goal: Ok(goal), reply } | Self::Pod { goal: Ok(goal), reply }, Ok(())) => {
                waiters.add(goal, reply);
            }
            // Nothing of a waiting pod is stored, so a failed commit does not concern it.
            (Self::Waits(create), _) => pending.push(create),
            (Self::Create { goal: Err(refusal), reply }, Ok(()))
            | (Self::Pod { goal: Err(refusal), reply }, _) => drop(reply.send(Err(refusal.into()))),
            (Self::Create { reply, .. } | Self::Pod { reply, .. }, Err(error)) => {
                drop(reply.send(Err(error)))
            }
        }
    }
}
