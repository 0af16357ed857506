//! The call that edits a pod's labels and annotations.

use tonic::Status;

use super::auth::Caller;
use super::pods::mode;
use super::{Service, present};
use crate::host::workload;
use crate::model::{MapEdit, MetadataEdit, PodDefinition, PodKey};
use crate::node::Refusal;
use crate::v1;

impl Service {
    pub async fn edit_metadata(
        &self,
        request: v1::EditPodMetadataRequest,
        caller: &Caller,
    ) -> Result<v1::EditPodMetadataResponse, Status> {
        let key = PodKey::new(&request.namespace, &request.name)?;
        let [labels, annotations] = [request.labels, request.annotations].map(|edit| {
            let v1::MapEdit { set, remove } = edit.unwrap_or_default();
            MapEdit { set, remove }
        });
        let edit = MetadataEdit { labels, annotations, overwrite: request.overwrite };
        if caller.confined_user().is_some() {
            edit.check_confined().map_err(|why| Refusal::Forbidden(why.within(&key)))?;
        }
        let check = |edited: &PodDefinition| Ok(workload::validated(edited.clone()).map(drop)?);
        let options = caller.options(request.preconditions, None)?;
        let (effect, pod) =
            self.daemon.edit_metadata(key, edit, check, options, mode(request.dry_run)).await?;
        Ok(v1::EditPodMetadataResponse {
            effect: present::effect(effect),
            pod: Some(caller.redact(self.present(&pod))),
        })
    }
}
