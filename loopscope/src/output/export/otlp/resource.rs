//! The resource attributes of the daemon, and of each source that it watches.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::proto::{KeyValue, attribute};
use crate::output::export::metrics::model::Source;
use crate::output::words::clean;
use crate::record::{Identity, Runtime};

/// The daemon's attributes with these prefixes say nothing of its targets...
const OWN: [&str; 4] = ["service.", "container.", "process.", "k8s."];
/// ...except for these.
const SHARED: [&str; 2] = ["k8s.node.", "k8s.cluster."];

#[derive(Clone)]
pub struct Resources {
    daemon: BTreeMap<String, String>,
}

impl Resources {
    pub fn new(given: BTreeMap<String, String>) -> Self {
        let uname = rustix::system::uname();
        let defaults = [
            ("service.name", "loopscope"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("host.name", &uname.nodename().to_string_lossy()),
            ("os.type", "linux"),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        Self { daemon: defaults.into_iter().chain(given).collect() }
    }

    /// The daemon's own for `None`.
    pub fn of(&self, source: Option<&Source>) -> Vec<KeyValue> {
        self.attributes(source).into_iter().map(|(key, value)| attribute(key, value)).collect()
    }

    fn attributes(&self, source: Option<&Source>) -> BTreeMap<String, String> {
        let mut all = self.daemon.clone();
        if let Some(Source { identity, runtime }) = source {
            let is_in =
                |key: &str, prefixes: &[&str]| prefixes.iter().any(|it| key.starts_with(it));
            all.retain(|key, _| !is_in(key, &OWN) || is_in(key, &SHARED));
            let Identity { service, pm2_app, unit, container_id, pod_uid } = identity;
            let known = [
                ("service.name", Some(service.as_str())),
                ("container.id", container_id.as_deref()),
                ("k8s.pod.uid", pod_uid.as_deref()),
                ("process.runtime.name", (*runtime == Runtime::Node).then_some("nodejs")),
                ("loopscope.runtime", Some(&runtime.to_string())),
                ("loopscope.pm2_app", pm2_app.as_deref()),
                ("loopscope.unit", unit.as_deref()),
            ]
            .map(|(key, value)| Some((key.into(), clean(value?))));
            all.extend(known.into_iter().flatten());
        }
        // Prometheus tells resources apart by their service and instance alone.
        let mut hash = Sha256::new();
        all.iter().for_each(|(key, value)| hash.update(format!("{key}\0{value}\0")));
        all.entry("service.instance.id".into()).or_insert(HEXLOWER.encode(&hash.finalize()[..16]));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_shares_the_daemons_node_but_not_its_pod() {
        let given = [("k8s.node.name", "n"), ("k8s.pod.name", "p"), ("service.instance.id", "i")];
        let resources = Resources::new(given.map(|(key, value)| (key.into(), value.into())).into());
        let [one, other] = ["a", "b"].map(|id| {
            let identity = Identity { container_id: Some(id.into()), ..Identity::default() };
            resources.attributes(Some(&Source { identity, runtime: Runtime::Node }))
        });
        assert_eq!([&one["k8s.node.name"], &one["container.id"]], ["n", "a"]);
        assert_eq!([one.get("k8s.pod.name"), one.get("service.version")], [None, None]);
        assert_ne!(one["service.instance.id"], other["service.instance.id"]);
        assert_eq!(resources.attributes(None)["service.instance.id"], "i");
    }
}
