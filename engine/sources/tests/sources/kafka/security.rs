//! The settings that ask for TLS and SCRAM. `.ci/kafka` reads a real broker with both.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::once;

fn document(brokers: &str, topic: &str, config: &str) -> String {
    format!(
        "{{datasets: {{t: {{source: {{kafka: '{brokers}', topic: {topic}, config: {config:?}}}}}}}, from: t}}"
    )
}

#[test]
fn tls_is_spoken_and_its_failure_is_explained_without_the_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let brokers = listener.local_addr().unwrap().to_string();
    let (sender, first_bytes) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut bytes = [0; 2];
            _ = stream.read_exact(&mut bytes);
            _ = sender.send(bytes);
            _ = stream.write_all(b"this is no TLS");
            // The client is to see those words before it sees the connection close.
            _ = stream.read_to_end(&mut Vec::new());
        }
    });
    let config = "security.protocol=SASL_SSL; sasl.mechanism=SCRAM-SHA-512; sasl.password=open;sesame=1; sasl.username=u";
    let refusal = once(&document(&brokers, "t", config)).unwrap_err();
    assert!(refusal.contains("cannot reach the brokers") && refusal.contains("SSL"), "{refusal}");
    assert!(!refusal.contains("sesame"), "{refusal}");
    // A handshake's record, in some version of TLS.
    assert_eq!(first_bytes.recv().unwrap(), [22, 3]);
}

#[test]
fn a_setting_that_cannot_be_used_is_named() {
    let broker = super::simulated::Broker::new(1);
    let refusal = |config| once(&document(&broker.address, "t", config)).unwrap_err();
    assert!(refusal("sasl.jaas.config=secret").contains("`config` has `sasl.jaas.config`"));
    assert!(refusal("security.protocol=SSL; ssl.ca.location=no-such.pem").contains("ssl.ca.location"));
    assert!(refusal("security.protocol").contains("`key=value; key=value`"));
}
