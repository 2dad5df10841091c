//! Warns the host. It hears of dropped rows at once, and then at a bounded rate.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::check::{DropCause, TimeVerdict};
use super::dataset::Dataset;
use crate::data::{Name, Timestamp};

/// The least time between two warnings about one dataset.
const PACE: Duration = Duration::from_secs(5);

type Warn = dyn Fn(&str) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Warnings {
    warn: Option<Arc<Warn>>,
    /// When each dataset was last warned of, and how many rows it has dropped since.
    last: HashMap<Name, (Instant, u64)>,
}

impl Warnings {
    pub fn to(warn: impl Fn(&str) + Send + Sync + 'static) -> Warnings {
        Warnings { warn: Some(Arc::new(warn)), last: HashMap::new() }
    }

    /// Tells of something that happens only once.
    pub(super) fn tell(&self, warning: &str) {
        if let Some(warn) = &self.warn {
            warn(warning);
        }
    }

    /// Warns of the rows that a transaction dropped. Within [`PACE`] of the last warning, it only counts them.
    pub(super) fn report(&mut self, dataset: &Name, about: &Dataset, verdict: &TimeVerdict) {
        let Some(warn) = &self.warn else { return };
        let Some((cause, watermark)) = verdict.first_drop else { return };
        let mut untold = verdict.dropped.total();
        if let Some((last, since)) = self.last.get_mut(dataset) {
            *since += untold;
            if last.elapsed() < PACE {
                return;
            }
            untold = *since;
        }
        self.last.insert(dataset.clone(), (Instant::now(), 0));

        let spelt = |time| Timestamp::from_micros(time).map(|time| time.to_string());
        let watermark = match spelt(watermark) {
            Some(watermark) => format!("the watermark is {watermark}"),
            None if watermark > 0 => "the watermark is past all time, as the stream has ended".into(),
            None => "there is no watermark yet".into(),
        };
        let row = match cause {
            DropCause::Late(time) => format!("a late row at {}", spelt(time).unwrap_or_default()),
            DropCause::Ahead(time) => {
                format!("a row at {}, which is past `maxAhead`", spelt(time).unwrap_or_default())
            }
            DropCause::Untimed => "a row with no time".into(),
        };
        let others = if untold > 1 { format!(", and {} more", untold - 1) } else { String::new() };
        let hint = about.missing_author().map(|by| format!("; no row has had `{by}`, which `time.by` names"));
        warn(&format!("dataset `{dataset}` dropped {row}{others}; {watermark}{}", hint.unwrap_or_default()));
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Warnings")
    }
}
