//! librdkafka's clients, made from a source's brokers and `config`.

use std::sync::Mutex;

use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

pub(super) type Client = BaseConsumer<LastError>;

/// Keeps librdkafka's account of a client's last error, which says far more than the code that a call returns.
#[derive(Default)]
pub(super) struct LastError(Mutex<Option<(RDKafkaErrorCode, String)>>);

impl LastError {
    /// Returns the last error and keeps it, since librdkafka does not repeat an error that goes on.
    pub fn get(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.0.lock().expect("nothing panics with it").clone()
    }

    pub fn clear(&self) {
        *self.0.lock().expect("nothing panics with it") = None;
    }
}

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        // The first follows the error that has the cause, and gives none. The second is no failure.
        const NO_CAUSES: [RDKafkaErrorCode; 2] =
            [RDKafkaErrorCode::AllBrokersDown, RDKafkaErrorCode::PartitionEOF];
        if let Some(code) = error.rdkafka_error_code().filter(|code| !NO_CAUSES.contains(code)) {
            *self.0.lock().expect("nothing panics with it") = Some((code, reason.into()));
        }
    }
}

impl ConsumerContext for LastError {}

/// Makes a client's configuration. The settings in `written` override the defaults before them, but not those
/// after them, on which the source depends.
pub(super) fn config(brokers: &str, written: &str) -> Result<ClientConfig, String> {
    let mut config = ClientConfig::new();
    // librdkafka needs a group's name even to read without joining it.
    config.set("group.id", "tallyflow").set("client.id", "tallyflow");
    config.set("fetch.wait.max.ms", "100").set("reconnect.backoff.max.ms", "1000");
    for (key, value) in settings(written)? {
        config.set(key, value.trim());
    }
    config.set("bootstrap.servers", brokers).set("enable.auto.commit", "false");
    config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
    Ok(config)
}

pub(super) fn create(config: &ClientConfig) -> Result<Client, String> {
    config.create_with_context(LastError::default()).map_err(|error| match error {
        // Its own wording has the value, which may be a password.
        KafkaError::ClientConfig(_, _, key, _) => {
            format!("`config` has `{key}`, which librdkafka does not know, or not with that value")
        }
        KafkaError::ClientCreation(cause) => format!("`config` cannot be used: {cause}"),
        other => other.to_string(),
    })
}

/// Splits `key=value; key=value`. A password or a PEM may have semicolons and lines of its own, so one of those
/// goes on until the next piece that starts like a property.
fn settings(written: &str) -> Result<Vec<(&str, String)>, String> {
    const SEPARATORS: [char; 2] = [';', '\n'];
    let is_free_text = |key: &str| [".password", ".secret", ".pem"].iter().any(|end| key.ends_with(end));
    let is_property = |key: &str| {
        let is_spelt_so = key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_'));
        is_spelt_so && (key.contains('.') || key == "debug" || key == "log_level")
    };
    let mut settings: Vec<(&str, String)> = Vec::new();
    for piece in written.split_inclusive(SEPARATORS) {
        let setting = piece.split_once('=').map(|(key, value)| (key.trim(), value));
        let starts_another = setting.is_some_and(|(key, _)| is_property(key));
        match (settings.last_mut(), setting) {
            (Some((key, value)), _) if is_free_text(key) && !starts_another => value.push_str(piece),
            (_, Some((key, value))) => settings.push((key, value.into())),
            _ if piece.trim_end_matches(SEPARATORS).trim().is_empty() => {}
            _ => return Err("write `config` as `key=value; key=value`".into()),
        }
    }
    for (_, value) in &mut settings {
        let trimmed = value.trim_end();
        *value = trimmed.strip_suffix(';').unwrap_or(trimmed).into();
    }
    Ok(settings)
}
