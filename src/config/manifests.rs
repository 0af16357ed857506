//! Checks a set of manifests as a whole, for `resizectl` and for the folder that `staticPodPath` names.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::formats::manifest::{self, Manifest, Object, ReadOptions};
use crate::host::workload::{self, patterns};
use crate::model::{AdoptionRule, Catalog, Invalid, PodDefinition, reject};

/// The manifests that have been read so far. Each new one is checked against them.
#[derive(Default)]
pub struct Manifests {
    all: Vec<Manifest>,
    namespaces_and_titles: BTreeSet<(Option<String>, String)>,
    catalog: Catalog,
}

impl Manifests {
    /// Reads the folder of `staticPodPath`, which may be empty.
    pub fn of_static_folder(folder: &Path) -> Result<Vec<Manifest>, Invalid> {
        let mut manifests = Self::default();
        let files = manifest::manifests_in_folder(folder)?;
        refuse_if_open_to_all(folder)?;
        manifest::refuse_skipped_manifests(folder)?;
        for file in files {
            refuse_if_open_to_all(&file)?;
            let added = manifest::read_file(&file)
                .and_then(|bytes| manifests.add_file(&bytes, ReadOptions::default()));
            added.map_err(|why| why.within(file.display()))?;
        }
        Ok(manifests.into_sorted())
    }

    pub fn add_file(&mut self, bytes: &[u8], options: ReadOptions<'_>) -> Result<(), Invalid> {
        manifest::read(bytes, options)?.into_iter().try_for_each(|manifest| self.add(manifest))
    }

    /// Returns them in the order in which they are applied.
    pub fn into_sorted(mut self) -> Vec<Manifest> {
        self.all.sort_by_key(|manifest| manifest.object.place_in_order());
        self.all
    }

    fn add(&mut self, mut manifest: Manifest) -> Result<(), Invalid> {
        match &mut manifest.object {
            Object::Pod(pod) => **pod = workload::validated(PodDefinition::clone(pod))?,
            Object::Rule(rule) => **rule = patterns::validated_rule(AdoptionRule::clone(rule))?,
            _ => {}
        }
        let title = manifest.object.title();
        let namespace = manifest.object.namespace().map(str::to_owned);
        if !self.namespaces_and_titles.insert((namespace, title.clone())) {
            reject!("{title} is defined twice");
        }
        let is_node = |manifest: &Manifest| matches!(manifest.object, Object::Node(..));
        if is_node(&manifest) && self.all.iter().any(is_node) {
            reject!("{title} is a second Node, and each would apply to this one");
        }
        if let Object::PriorityClass(class) = &manifest.object {
            self.catalog.put_priority_class(class.clone())?;
        }
        self.all.push(manifest);
        Ok(())
    }
}

fn refuse_if_open_to_all(path: &Path) -> Result<(), Invalid> {
    if path.metadata().is_ok_and(|metadata| metadata.mode() & 0o002 != 0) {
        reject!(
            "every user can write to {}, and could make resizelet run their commands; run: chmod o-w {0}",
            path.display()
        );
    }
    Ok(())
}
