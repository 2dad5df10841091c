//! Just enough of an HTTP client, so that the load leaves most of the machine to the server.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub struct Connection {
    socket: BufReader<TcpStream>,
    line: String,
}

impl Connection {
    pub async fn open(address: &str) -> Connection {
        let socket = TcpStream::connect(address).await.expect("the server listens");
        socket.set_nodelay(true).expect("it is TCP");
        Connection { socket: BufReader::new(socket), line: String::new() }
    }

    /// Sends a request such as `GET /healthz`, reads the head of its reply, and returns the length of its body.
    pub async fn start(&mut self, request: &str, body: &str) -> usize {
        let text =
            format!("{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.socket.write_all(text.as_bytes()).await.expect("the server reads");
        assert!(self.next_line().await.starts_with("HTTP/1.1 2"), "{request}: {}", self.line);
        let mut length = 0;
        while let Some((name, value)) = self.next_line().await.split_once(": ") {
            if name == "content-length" {
                length = value.parse().expect("it is a number");
            }
        }
        length
    }

    pub async fn call(&mut self, request: &str, body: &str) -> Vec<u8> {
        let mut reply = vec![0; self.start(request, body).await];
        self.socket.read_exact(&mut reply).await.expect("the body comes");
        reply
    }

    /// The data of a stream's next event. The server's chunks have whole events, so their lengths are lines to pass over.
    pub async fn next_data(&mut self) -> &str {
        while !self.next_line().await.starts_with("data: ") {}
        &self.line["data: ".len()..]
    }

    async fn next_line(&mut self) -> &str {
        self.line.clear();
        assert!(
            self.socket.read_line(&mut self.line).await.expect("the server writes") > 0,
            "the server hung up"
        );
        self.line.trim_end()
    }
}
