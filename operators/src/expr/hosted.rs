//! Code that the host program supplies, and the guard that turns its panics into evaluation errors.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, Row};

/// A row of the one value that host code gives, or what it says is wrong.
pub type Outcome = Result<Row, String>;

/// A scalar function.
pub type Scalar = dyn Fn(&[Datum<'_>]) -> Outcome + Send + Sync;

/// An aggregate over the whole of a typed column, in ascending order.
pub type Kernel<T> = dyn Fn(&[T]) -> Outcome + Send + Sync;

/// A window function. It is given a run of a partition's values, and then each frame in that run, with the
/// place in the frame of the row whose value it is to give.
pub type Framewise = dyn Fn(&[Datum<'_>]) -> Box<dyn Fn(Range<usize>, usize) -> Outcome> + Send + Sync;

/// The state of an invertible aggregate.
pub trait Accumulate {
    /// Adds (`diff` 1) or removes (-1) a value. If it fails or panics, the state is as it was.
    fn update(&mut self, value: Datum<'_>, diff: i64) -> Result<(), String>;

    /// The result, when there is at least one value.
    fn value(&self) -> Outcome;

    /// Itself as a row of one value, if it can be saved.
    fn save(&self) -> Option<Row>;

    /// Takes up what was saved. It has no values yet.
    fn load(&mut self, saved: Datum<'_>) -> Result<(), String>;
}

/// Makes the state of an invertible aggregate with no values.
pub type Start = dyn Fn() -> Box<dyn Accumulate> + Send + Sync;

/// Host code in a plan. Code cannot cross to another process, so it is serialised as its name, and read as
/// whatever has been [provided](Hosted::provide) there under that name.
pub struct Hosted<T: ?Sized> {
    name: String,
    /// Tells it from other code of the same name, in the fingerprint of a plan.
    serial: u64,
    code: Arc<T>,
}

static SERIALS: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// Serde has no other way to tell a reader of something. A worker's thread belongs to one engine.
    static PROVIDED: RefCell<Vec<Box<dyn Any>>> = RefCell::default();
}

impl<T: ?Sized> Hosted<T> {
    /// Code that is registered as `name`, as no other is in its engine.
    pub fn new(name: &str, code: Arc<T>) -> Self {
        Hosted { name: name.into(), serial: 0, code }
    }

    /// The same code, told from any other of its name.
    pub fn unique(self) -> Self {
        Hosted { serial: SERIALS.fetch_add(1, Ordering::Relaxed), ..self }
    }

    /// Lets the plans that this thread reads name it.
    pub fn provide(&self)
    where
        T: 'static,
    {
        PROVIDED.with_borrow_mut(|provided| provided.push(Box::new(self.clone())));
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `work`, which calls the code.
    pub fn run<R>(&self, work: impl FnOnce(&T) -> Result<R, String>) -> Result<R, Fault> {
        let outcome = guarded(|| work(&self.code));
        outcome.map_err(|cause| Fault::new(Cause::Host, format!("`{}` failed: {cause}", self.name)))
    }
}

/// Runs host code, and gives a panic's message as its error.
pub fn guarded<R>(work: impl FnOnce() -> Result<R, String>) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("it panicked: {}", message.unwrap_or("no message")))
    })
}

impl<T: ?Sized> Serialize for Hosted<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.name, self.serial).serialize(serializer)
    }
}

impl<'de, T: ?Sized + 'static> Deserialize<'de> for Hosted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, _) = <(String, u64)>::deserialize(deserializer)?;
        let found = PROVIDED.with_borrow(|provided| {
            provided
                .iter()
                .filter_map(|any| any.downcast_ref::<Self>())
                .find(|code| code.name == name)
                .cloned()
        });
        found.ok_or_else(|| de::Error::custom(format_args!("`{name}` is not registered in this process")))
    }
}

impl<T: ?Sized> Clone for Hosted<T> {
    fn clone(&self) -> Self {
        Hosted { name: self.name.clone(), serial: self.serial, code: self.code.clone() }
    }
}

/// The same code, not merely the same name.
impl<T: ?Sized> PartialEq for Hosted<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.code, &other.code)
    }
}

impl<T: ?Sized> fmt::Debug for Hosted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
