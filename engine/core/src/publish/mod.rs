//! From a view's edits to its subscribers' events.

mod backlogs;
mod event;
mod finish;
mod gathered;
mod history;
mod id;
mod matching;
mod moment;
mod net;
mod outbox;
mod page;
mod publisher;
mod publishers;
mod ranked;
mod request;
mod resume;
mod subscription;

pub use event::{Change, Event, JsonPieces};
pub(crate) use finish::Finisher;
pub(crate) use gathered::{Gathered, Unsorted};
pub(crate) use history::{History, Sending};
pub(crate) use id::{Id, Lineage};
pub(crate) use matching::Match;
pub(crate) use moment::Moment;
pub(crate) use outbox::{Lease, Messages, Outbox};
pub(crate) use page::bytes_of_a_page;
pub(crate) use publisher::Succession;
pub(crate) use publishers::Publishers;
pub(crate) use request::{PageRequest, Subscribing};
pub use subscription::{EventStream, Subscription};
