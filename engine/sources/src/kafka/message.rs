//! Turns one message into the changes that it makes, according to the topic's format.

use rdkafka::Message;
use tallyflow::Transaction;

use super::decoder::{Content, Decoder, Format, unframed};
use super::{connect, debezium};

/// Decodes a message, or says what is wrong with it.
pub(super) fn read(decoder: &Decoder, message: &impl Message) -> Result<Content, String> {
    let Some(value) = message.payload().filter(|value| !value.is_empty()) else {
        return tombstone(decoder, message.key());
    };
    let text = unframed(value)?;
    if decoder.format == Format::Changes {
        let changes = Transaction::from_json(text).map_err(|error| error.to_string())?;
        return Ok(changes.into());
    }
    let (payload, schema) = connect::unwrap(text)?;
    if payload.get() == "null" {
        return tombstone(decoder, message.key());
    }
    if decoder.format == Format::Debezium {
        return debezium::read(decoder, payload, schema.as_ref(), message);
    }
    let dataset = decoder.dataset.name();
    if schema.is_none() && payload.get().starts_with('{') {
        return Ok(Transaction::new().insert(dataset, payload).into());
    }
    let fields = connect::fields(payload)?;
    let columns = decoder.columns_to_declare(&fields, schema.as_ref());
    let changes = Transaction::new().insert(dataset, decoder.row(fields, schema.as_ref())?);
    Ok(Content { changes, columns, ..Content::default() })
}

/// Decodes a message with no value. It deletes the row of its key, if the dataset is keyed.
fn tombstone(decoder: &Decoder, key: Option<&[u8]>) -> Result<Content, String> {
    match key {
        Some(key) if decoder.format != Format::Changes && !decoder.dataset.key().is_empty() => {
            Ok(decoder.delete(key)?.into())
        }
        _ => Ok(Content::default()),
    }
}
