//! Reads the objects that the daemon stores, as manifests would state them.

use super::Failure;
use super::client::{self, Clients};
use crate::formats::manifest::Object;
use crate::model::{AdoptionRule, Catalog, Namespace, NodeSettings, PodDefinition, PriorityClass};
use crate::v1;

/// Returns them in the order in which they are applied. An empty `namespace` means all.
pub async fn export(clients: &mut Clients, namespace: &str) -> Result<Vec<Object>, Failure> {
    let Clients { pods: client, host } = clients;
    let node = client::get_node(client, &[]).await?;
    let mut objects = vec![Object::Node(node.name, NodeSettings::from_wire(node.spec))];
    let namespaces = client.list_namespaces(v1::ListNamespacesRequest {}).await?.into_inner().namespaces;
    objects.extend(namespaces.into_iter().map(Namespace::from_wire).map(Object::Namespace));
    let built_in: Vec<PriorityClass> = Catalog::default().priority_classes().collect();
    for class in
        client.list_priority_classes(v1::ListPriorityClassesRequest {}).await?.into_inner().priority_classes
    {
        objects.extend(
            Some(PriorityClass::from_wire(class)?)
                .filter(|class| !built_in.contains(class))
                .map(Object::PriorityClass),
        );
    }
    objects.extend(
        client::list_limit_ranges(client, namespace)
            .await?
            .into_iter()
            .map(|range| Object::LimitRange(range.into())),
    );
    objects.extend(
        client::list_quotas(client, namespace).await?.into_iter().map(|(quota, _)| Object::Quota(quota)),
    );
    for pod in
        host.export_pods(v1::ExportPodsRequest { namespace: namespace.to_owned() }).await?.into_inner().pods
    {
        objects.push(Object::Pod(PodDefinition::from_wire(pod)?.into()));
    }
    let rules = client::list_rules(host, namespace).await?;
    objects.extend(rules.into_iter().map(|rule| Object::Rule(AdoptionRule::from_wire(rule).into())));
    Ok(objects)
}

/// Whether both are manifests of the same object. A daemon has one Node, whatever its name.
pub fn is_same(one: &Object, other: &Object) -> bool {
    matches!((one, other), (Object::Node(..), Object::Node(..)))
        || (one.namespace(), one.title()) == (other.namespace(), other.title())
}
