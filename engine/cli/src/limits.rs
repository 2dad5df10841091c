//! The limits that `--limit` can change.

/// The server's limits, which include the engine's, and the one limit that is the command's own.
pub struct Limits {
    pub server: tallyflow_server::Limits,
    /// The length of a line of changes.
    pub line_bytes: usize,
}

type Field = fn(&mut Limits) -> &mut usize;
/// One `--limit`: the field that it changes, and the new value.
pub type Setting = (Field, usize);

const FIELDS: &[(&str, Field)] = &[
    ("document_bytes", |limits| &mut limits.server.engine.document_bytes),
    ("expression_tokens", |limits| &mut limits.server.engine.expression_tokens),
    ("expression_depth", |limits| &mut limits.server.engine.expression_depth),
    ("json_depth", |limits| &mut limits.server.engine.json_depth),
    ("row_bytes", |limits| &mut limits.server.engine.row_bytes),
    ("columns", |limits| &mut limits.server.engine.columns),
    ("stages", |limits| &mut limits.server.engine.stages),
    ("pattern_bytes", |limits| &mut limits.server.engine.pattern_bytes),
    ("memory_bytes", |limits| &mut limits.server.engine.memory_bytes),
    ("recursion_depth", |limits| &mut limits.server.engine.recursion_depth),
    ("stage_rows", |limits| &mut limits.server.engine.stage_rows),
    ("history_rows", |limits| &mut limits.server.engine.history_rows),
    ("idle_seconds", |limits| &mut limits.server.engine.idle_seconds),
    ("idempotency_seconds", |limits| &mut limits.server.engine.idempotency_seconds),
    ("idempotency_keys", |limits| &mut limits.server.engine.idempotency_keys),
    ("line_bytes", |limits| &mut limits.line_bytes),
    ("request_bytes", |limits| &mut limits.server.request_bytes),
    ("pending_bytes", |limits| &mut limits.server.pending_bytes),
    ("requests", |limits| &mut limits.server.requests),
    ("subscribers", |limits| &mut limits.server.subscribers),
    ("resume_seconds", |limits| &mut limits.server.resume_seconds),
    ("stall_seconds", |limits| &mut limits.server.stall_seconds),
    ("heartbeat_seconds", |limits| &mut limits.server.heartbeat_seconds),
];

impl Limits {
    pub fn with(settings: &[Setting]) -> Limits {
        let mut limits = Limits { server: Default::default(), line_bytes: 256 << 20 };
        for (field, value) in settings {
            *field(&mut limits) = *value;
        }
        limits
    }

    pub fn engine(&self) -> tallyflow::Limits {
        self.server.engine
    }
}

/// Parses the `NAME=N` of a `--limit`.
pub fn setting(text: &str) -> Result<Setting, String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=N, such as columns=10000")?;
    let (_, field) = FIELDS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        let known = Vec::from_iter(FIELDS.iter().map(|(name, _)| *name));
        format!("there is no limit called `{name}`; there are {}", known.join(", "))
    })?;
    Ok((*field, value.parse().map_err(|_| format!("`{value}` is not a whole number"))?))
}
