//! Replies that have a body.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_lite::{StreamExt, stream};
use serde::Serialize;

/// About how much of a long list is written at a time.
const PIECE: usize = 1 << 16;

pub fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

pub fn json(value: &impl Serialize) -> Response {
    json_as("application/json", value)
}

pub fn json_as(media_type: &'static str, value: &impl Serialize) -> Response {
    typed(media_type, serde_json::to_string(value).expect("a reply serialises") + "\n")
}

/// A JSON object that has the fields of `head`, of which there must be some, and then a list called `name`.
///
/// A long list is written a piece at a time as the socket takes it, and each item is dropped once it is written.
pub fn json_with_list<T: Serialize + Send + 'static>(
    head: &impl Serialize,
    name: &str,
    items: Vec<T>,
) -> Response {
    let mut first = serde_json::to_vec(head).expect("a reply serialises");
    // The object is opened again.
    first.pop();
    first.extend_from_slice(format!(",\"{name}\":[").as_bytes());
    let mut items = items.into_iter();
    write_items(&mut items, &mut first);
    if items.len() == 0 {
        return typed("application/json", first);
    }
    let rest = std::iter::from_fn(move || {
        if items.len() == 0 {
            return None;
        }
        let mut piece = Vec::new();
        write_items(&mut items, &mut piece);
        Some(piece)
    });
    let pieces = stream::once(first).chain(stream::iter(rest));
    typed("application/json", Body::from_stream(pieces.map(Ok::<_, Infallible>)))
}

/// Appends a piece's worth of a list's items. After the last, it ends the list and the object.
fn write_items(items: &mut impl ExactSizeIterator<Item: Serialize>, piece: &mut Vec<u8>) {
    let end = piece.len() + PIECE;
    while piece.len() < end
        && let Some(item) = items.next()
    {
        serde_json::to_writer(&mut *piece, &item).expect("a reply serialises");
        if items.len() > 0 {
            piece.push(b',');
        }
    }
    if items.len() == 0 {
        piece.extend_from_slice(b"]}\n");
    }
}
