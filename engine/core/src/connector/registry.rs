//! The sources that an engine has, and which of them a declaration names.

use std::fmt;
use std::sync::Arc;

use super::{Binding, Context, Provenance, Request, Retired, Source};
use crate::data::{Code, Error, Failure, Result};
use crate::front::document::{Declaration, Pipeline};
use crate::front::text::Text;

#[derive(Clone, Default)]
pub(crate) struct Registry(Vec<(String, Arc<dyn Source>)>);

impl Registry {
    pub fn add(&mut self, name: &str, source: Arc<dyn Source>) {
        self.0.push((name.into(), source));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub fn named(&self, kind: &str) -> Option<&Arc<dyn Source>> {
        self.0.iter().find(|(name, _)| name == kind).map(|(_, source)| source)
    }

    /// Each one's name, and the other keys that it takes.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &[&str])> {
        self.0.iter().map(|(name, source)| (&**name, source.keys()))
    }

    /// Refuses a mistake in a `source`. An engine that has no sources leaves them all to its host.
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for dataset in &pipeline.datasets {
            self.find(dataset)?;
        }
        Ok(())
    }

    /// The source that a dataset has, if any, with the key that names it.
    pub fn find<'a>(&'a self, dataset: &'a Declaration) -> Result<Option<(&'a Text, &'a Arc<dyn Source>)>> {
        let Some((first, _)) = dataset.source.first() else { return Ok(None) };
        let named = dataset.source.iter().find_map(|(key, _)| Some((key, self.named(&key.value)?)));
        let Some((kind, source)) = named else {
            return Err(
                Error::unknown(Code::Unavailable, "source", &first.value, self.names()).at(&first.span)
            );
        };
        let keys = || [&*kind.value, "onBadRecord"].into_iter().chain(source.keys().iter().copied());
        for (key, value) in &dataset.source {
            if !keys().any(|known| known == key.value) {
                return Err(Error::unknown(Code::UnknownKey, "key", &key.value, keys()).at(&key.span));
            }
            if key.value == "onBadRecord" && !["stop", "skip"].contains(&&*value.value) {
                return Err(Error::unknown(Code::InvalidParameter, "mode", &value.value, ["stop", "skip"])
                    .at(&value.span));
            }
            // A value that comes from the environment is not known until the source is opened.
            if source.keys().contains(&&*key.value) && !value.value.contains("${") {
                let refusal = |failure: Failure| {
                    Error::new(Code::InvalidParameter, failure.to_string()).at(&value.span)
                };
                source.check(&key.value, &value.value).map_err(refusal)?;
            }
        }
        Ok(Some((kind, source)))
    }

    /// Has a source free what it holds for a position that is no longer used.
    pub fn release(&self, retired: &Retired, context: &Context) -> Result<()> {
        let Provenance { kind, address, .. } = &retired.provenance;
        let (Some(source), Some(address)) = (self.named(kind), address) else { return Ok(()) };
        let mut former = Binding::of_address(&retired.dataset, kind, address)?;
        former.position.clone_from(&retired.position);
        let request = Request::new(kind, former, context);
        request.guard(|| source.release(&request, &retired.in_use))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
