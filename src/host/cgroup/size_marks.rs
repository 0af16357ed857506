//! The extended attributes in which the Kubernetes agent remembers each container's base size. They are on the pod's
//! cgroup, which outlasts a restart of the container.

use super::{Dir, Error, trial_marks};

fn attribute(container: &str) -> String {
    format!("user.resizelet.size.{container}")
}

impl Dir {
    pub fn size_mark(&self, container: &str) -> Result<Option<Vec<u8>>, Error> {
        trial_marks::read(self, &attribute(container))
    }

    pub fn set_size_mark(&self, container: &str, mark: Option<&[u8]>) -> Result<(), Error> {
        match mark {
            Some(mark) => trial_marks::write(self, &attribute(container), mark),
            None => trial_marks::remove(self, &attribute(container)),
        }
    }
}
