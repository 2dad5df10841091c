//! Sends a copy of the engine's folder, as a tar archive.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_lite::stream;
use tallyflow::BackupFile;

use crate::access::{self, Access};
use crate::app::App;
use crate::problem::Problem;

/// An archive is made of blocks of this size, and ends with two of zeros.
const BLOCK: u64 = 512;

/// How much is read at a time.
const PIECE: u64 = 1 << 18;

/// It is read as the socket takes it, so a slow client holds no thread and no memory.
struct Archive {
    bytes: Box<dyn Read + Send>,
    size: u64,
}

pub async fn send(
    State(app): State<Arc<App>>,
    Extension(access): Extension<Access>,
) -> Result<Response, Problem> {
    if !matches!(access, Access::Write) {
        return Err(Problem::forbidden("a backup needs the token that may write"));
    }
    let backup = app.blocking(|app| Ok(app.engine.backup()?)).await?;
    let disposition = format!("attachment; filename=\"tallyflow-{}.tar\"", backup.version());
    let archive = Archive::of(backup.into_files());
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".into()),
        (header::CONTENT_LENGTH, archive.size.to_string()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    let pieces = stream::try_unfold(archive, |archive| async {
        tokio::task::spawn_blocking(|| archive.next_piece()).await?
    });
    Ok((headers, Body::from_stream(pieces)).into_response())
}

impl Archive {
    fn of(files: Vec<BackupFile>) -> Archive {
        let mut archive = Archive { bytes: Box::new(io::empty()), size: 0 };
        for file in files {
            let size = file.size();
            archive = archive.then(Cursor::new(*header_of(&file).as_bytes()), BLOCK);
            archive = archive.then(file, size).then_zeros(size.next_multiple_of(BLOCK) - size);
        }
        archive.then_zeros(2 * BLOCK)
    }

    fn then(self, bytes: impl Read + Send + 'static, size: u64) -> Archive {
        Archive { bytes: Box::new(self.bytes.chain(bytes)), size: self.size + size }
    }

    fn then_zeros(self, size: u64) -> Archive {
        self.then(io::repeat(0).take(size), size)
    }

    fn next_piece(mut self) -> io::Result<Option<(Vec<u8>, Archive)>> {
        let mut piece = Vec::with_capacity(PIECE as usize);
        self.bytes.by_ref().take(PIECE).read_to_end(&mut piece)?;
        Ok((!piece.is_empty()).then_some((piece, self)))
    }
}

fn header_of(file: &BackupFile) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_path(file.name()).expect("the engine's files have short, plain names");
    header.set_size(file.size());
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(access::now().as_secs());
    header.set_cksum();
    header
}
