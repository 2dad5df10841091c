//! A connection to a server, made as libpq would make it.

mod address;
mod client;
mod login;
mod methods;
mod settings;
mod socket;
mod tcp;
mod tls;

pub(super) use address::Address;
pub(super) use client::Client;
