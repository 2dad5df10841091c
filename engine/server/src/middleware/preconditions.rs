//! Refuses conditional writes, since ignoring a condition could overwrite what it guards.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use tallyflow::Code;

use crate::problem::Problem;

const CONDITIONS: [&str; 3] = ["If-Match", "If-None-Match", "If-Unmodified-Since"];

pub async fn refuse(request: Request, next: Next) -> Result<Response, Problem> {
    let is_write = !request.method().is_safe();
    if is_write && let Some(name) = CONDITIONS.into_iter().find(|name| request.headers().contains_key(*name))
    {
        let detail = format!("this server cannot make a write depend on `{name}`, so nothing was done");
        return Err(Problem::bad(Code::InvalidParameter, detail));
    }
    Ok(next.run(request).await)
}
