//! The console and the API's description, which are part of the program.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, media type and text.
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("../../console/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
    ("/console/api.js", SCRIPT, include_str!("../../console/api.js")),
    ("/console/dom.js", SCRIPT, include_str!("../../console/dom.js")),
    ("/console/editor.js", SCRIPT, include_str!("../../console/editor.js")),
    ("/console/grid.js", SCRIPT, include_str!("../../console/grid.js")),
    ("/console/main.js", SCRIPT, include_str!("../../console/main.js")),
    ("/console/plan.js", SCRIPT, include_str!("../../console/plan.js")),
    ("/console/push.js", SCRIPT, include_str!("../../console/push.js")),
    ("/openapi.json", "application/json", include_str!("../../openapi.json")),
];

/// The console may load nothing from elsewhere, run nothing inline, and turn no text into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for (path, media_type, text) in FILES {
        let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)];
        router = router.route(path, get((headers, text)));
    }
    router
}
