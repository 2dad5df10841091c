//! The layers that a request passes through on its way to a handler. `routes` puts them in order.

pub mod observe;
pub mod origin;
pub mod preconditions;
pub mod unread;
