//! The one place where errors become gRPC statuses.

use tonic::{Code, Status};

use crate::daemon::event_loop::Error;
use crate::host::workload::NewPodError;
use crate::model::Invalid;
use crate::node::Refusal;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Refused(Refusal::Invalid(_)) | Error::NotStarted(..) => Code::InvalidArgument,
            Error::Refused(Refusal::Forbidden(_)) => Code::PermissionDenied,
            Error::Refused(Refusal::NotFound(_) | Refusal::NoSuch(..)) => Code::NotFound,
            Error::Refused(Refusal::AlreadyExists(_)) => Code::AlreadyExists,
            Error::Refused(
                Refusal::Ended(_) | Refusal::Preempted(_) | Refusal::Parked(_) | Refusal::ParkedByPerson(_),
            ) => Code::FailedPrecondition,
            Error::Refused(Refusal::Stale { .. } | Refusal::Withdrawn(_)) | Error::Interrupted(_) => {
                Code::Aborted
            }
            Error::Refused(Refusal::NoRoom(_) | Refusal::TooManyPods(_)) => Code::ResourceExhausted,
            Error::AwaitsKeeper(..) | Error::AwaitsStore(_) => Code::DeadlineExceeded,
            Error::NotStored(_) => Code::Internal,
            Error::Stopping => Code::Unavailable,
        };
        // A message travels in a header, and one that echoes a huge input would break the call.
        let mut message = error.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            let head = message.floor_char_boundary(MAX_MESSAGE_BYTES / 2);
            let tail = message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 2);
            message.replace_range(head..tail, "...");
        }
        Self::new(code, message)
    }
}

const MAX_MESSAGE_BYTES: usize = 2000;

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        Error::from(refusal).into()
    }
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        Refusal::from(invalid).into()
    }
}

impl From<NewPodError> for Status {
    fn from(error: NewPodError) -> Self {
        match error {
            NewPodError::NotFound(_) => Self::not_found(error.to_string()),
            NewPodError::NotRunning(_) => Self::invalid_argument(error.to_string()),
            NewPodError::Invalid(why) => why.into(),
            NewPodError::OwnerUnreachable(why) => Self::failed_precondition(why),
        }
    }
}
