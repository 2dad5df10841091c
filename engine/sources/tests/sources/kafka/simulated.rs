//! A broker with one topic, `t`, to which a test can do what the mock cluster cannot: delete it, compact it, and
//! have its messages expire. It speaks the oldest versions of the protocol that have transactions.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

pub struct Broker {
    pub address: String,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub struct Log {
    /// The topic does not exist if it has none.
    pub partitions: Vec<Partition>,
    /// How long tombstones are kept, in milliseconds, if the topic is compacted.
    pub tombstone_life: Option<u64>,
    /// Whether it hangs up on every request.
    pub is_down: bool,
    /// The timestamp of the last message.
    clock: i64,
}

#[derive(Clone, Default)]
pub struct Partition {
    /// Whether fetches get none of its messages, as if those were slow to come.
    pub is_held: bool,
    start: i64,
    end: i64,
    /// Each record's offset, and a batch that has only that record.
    batches: Vec<(i64, Vec<u8>)>,
}

/// A response, or a part of one.
#[derive(Default)]
struct Out(Vec<u8>);

/// What is left of a request.
struct In<'a>(&'a [u8]);

const FETCH: i64 = 1;
const LIST_OFFSETS: i64 = 2;
const METADATA: i64 = 3;
const FIND_COORDINATOR: i64 = 10;
const API_VERSIONS: i64 = 18;
const DESCRIBE_CONFIGS: i64 = 32;

const OFFSET_OUT_OF_RANGE: i64 = 1;
const UNKNOWN_TOPIC: i64 = 3;
const UNSUPPORTED_VERSION: i64 = 35;

impl Broker {
    pub fn new(partitions: usize) -> Broker {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let broker = Broker { address: listener.local_addr().unwrap().to_string(), log: Arc::default() };
        broker.log().create(partitions);
        let log = Arc::downgrade(&broker.log);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| log.strong_count() > 0) {
                let log = Weak::clone(&log);
                std::thread::spawn(move || serve(stream, &log));
            }
        });
        broker
    }

    /// No request is answered while this is held, so several changes are seen at once.
    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    /// Each message is a key and a value, where empty text is none.
    pub fn send<V: AsRef<str>>(&self, partition: usize, messages: &[(&str, V)]) {
        self.log().send(partition, messages);
    }

    pub fn document(&self, keys: &str, options: &str) -> String {
        let source = format!("kafka: '{}', topic: t, {options}", self.address);
        format!("{{datasets: {{t: {{source: {{{source}}}, {keys}}}}}, from: t}}")
    }
}

impl Log {
    /// Makes the topic anew.
    pub fn create(&mut self, partitions: usize) {
        self.partitions = vec![Partition::default(); partitions];
    }

    pub fn send<V: AsRef<str>>(&mut self, partition: usize, messages: &[(&str, V)]) {
        for (key, value) in messages {
            self.append(partition, 0, key.as_bytes(), value.as_ref().as_bytes());
        }
    }

    /// Sends a message in a transaction, whose marker takes the next offset.
    pub fn commit(&mut self, partition: usize, value: &str) {
        const TRANSACTIONAL: i64 = 0x10;
        const CONTROL: i64 = 0x20;
        self.append(partition, TRANSACTIONAL, b"", value.as_bytes());
        self.append(partition, TRANSACTIONAL | CONTROL, &[0, 0, 0, 1], &[0; 6]);
    }

    /// Has all that a partition now has expire.
    pub fn expire(&mut self, partition: usize) {
        let partition = &mut self.partitions[partition];
        partition.batches.clear();
        partition.start = partition.end;
    }

    /// Removes the messages at these offsets, as compaction does.
    pub fn compact(&mut self, partition: usize, offsets: &[i64]) {
        self.partitions[partition].batches.retain(|(offset, _)| !offsets.contains(offset));
    }

    fn append(&mut self, partition: usize, attributes: i64, key: &[u8], value: &[u8]) {
        self.clock += 1;
        // Its attributes, its time and offset within the batch, its key and value, and no headers.
        let record = Out::default().int(1, 0).varint(0).varint(0).field(key).field(value).varint(0);
        // The leader's epoch, the format's version, a checksum that clients do not check, and the last offset within it.
        let batch = Out::default().int(4, 0).int(1, 2).int(4, 0).int(2, attributes).int(4, 0);
        // The first and last times, the producer with its epoch and sequence, and one record.
        let batch = batch.int(8, self.clock).int(8, self.clock).int(8, 7).int(2, 0).int(4, 0).int(4, 1);
        let batch = batch.field(&record.0);
        let partition = &mut self.partitions[partition];
        partition.batches.push((partition.end, Out::default().int(8, partition.end).sized(4, &batch.0).0));
        partition.end += 1;
    }

    fn metadata(&self, port: i64) -> Out {
        // One broker, which has no rack and is the controller.
        let out = Out::default().int(4, 1).int(4, 1).text("127.0.0.1").int(4, port).int(2, -1).int(4, 1);
        let error = if self.partitions.is_empty() { UNKNOWN_TOPIC } else { 0 };
        let mut out = out.int(4, 1).int(2, error).text("t").int(1, 0).int(4, self.partitions.len() as i64);
        for id in 0..self.partitions.len() as i64 {
            // Its leader, its replicas, and those that are in step.
            out = out.int(2, 0).int(4, id).int(4, 1).int(4, 1).int(4, 1).int(4, 1).int(4, 1);
        }
        out
    }

    fn list_offsets(&self, mut request: In<'_>) -> Out {
        const LATEST: i64 = -1;
        request.skip(4);
        let count = request.partition_count();
        let mut out = Out::default().int(4, 1).text("t").int(4, count);
        for _ in 0..count {
            let (id, time) = (request.int(4), request.int(8));
            let (error, offset) = match self.partitions.get(id as usize) {
                Some(partition) if time == LATEST => (0, partition.end),
                Some(partition) => (0, partition.start),
                None => (UNKNOWN_TOPIC, -1),
            };
            out = out.int(4, id).int(2, error).int(8, -1).int(8, offset);
        }
        out
    }

    fn fetch(&self, mut request: In<'_>) -> Out {
        // The replica, the longest wait, the fewest and the most bytes, and the isolation.
        request.skip(17);
        let count = request.partition_count();
        let mut out = Out::default().int(4, 0).int(4, 1).text("t").int(4, count);
        for _ in 0..count {
            let (id, from, _most_bytes) = (request.int(4), request.int(8), request.int(4));
            let mut records = Vec::new();
            let (error, end) = match self.partitions.get(id as usize) {
                None => (UNKNOWN_TOPIC, -1),
                Some(partition) if from < partition.start || from > partition.end => {
                    (OFFSET_OUT_OF_RANGE, -1)
                }
                Some(partition) => {
                    let wanted =
                        partition.batches.iter().filter(|(offset, _)| *offset >= from && !partition.is_held);
                    records.extend(wanted.flat_map(|(_, batch)| batch));
                    (0, partition.end)
                }
            };
            // No transaction is open, and none was aborted.
            out = out.int(4, id).int(2, error).int(8, end).int(8, end).int(4, 0).sized(4, &records);
        }
        out
    }

    fn configs(&self) -> Out {
        const TOPIC: i64 = 2;
        let policy = if self.tombstone_life.is_some() { "compact" } else { "delete" };
        let life = self.tombstone_life.unwrap_or(0).to_string();
        let mut out =
            Out::default().int(4, 0).int(4, 1).int(2, 0).int(2, -1).int(1, TOPIC).text("t").int(4, 2);
        for (name, value) in [("cleanup.policy", policy), ("delete.retention.ms", &life)] {
            // It is not read-only, a default or a secret.
            out = out.text(name).text(value).int(3, 0);
        }
        out
    }
}

fn api_versions(asked_in: i64) -> Out {
    // Clients tell the format of records from the versions of Produce, whose key is 0.
    let versions = [
        (0, 3),
        (FETCH, 4),
        (LIST_OFFSETS, 1),
        (METADATA, 1),
        (FIND_COORDINATOR, 0),
        (API_VERSIONS, 0),
        (DESCRIBE_CONFIGS, 0),
    ];
    let error = if asked_in == 0 { 0 } else { UNSUPPORTED_VERSION };
    let mut out = Out::default().int(2, error).int(4, versions.len() as i64);
    for (key, latest) in versions {
        out = out.int(2, key).int(2, 0).int(2, latest);
    }
    out
}

/// Answers a connection's requests until either side hangs up.
fn serve(mut stream: TcpStream, log: &Weak<Mutex<Log>>) -> Option<()> {
    let port = stream.local_addr().ok()?.port().into();
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length).ok()?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut request).ok()?;
        let mut request = In(&request);
        let (key, version, id) = (request.int(2), request.int(2), request.int(4));
        request.skip_text();
        if key == FETCH {
            std::thread::sleep(Duration::from_millis(20));
        }
        let log = log.upgrade()?;
        let log = log.lock().ok().filter(|log| !log.is_down)?;
        let body = match key {
            API_VERSIONS => api_versions(version),
            METADATA => log.metadata(port),
            FIND_COORDINATOR => Out::default().int(2, 0).int(4, 1).text("127.0.0.1").int(4, port),
            LIST_OFFSETS => log.list_offsets(request),
            FETCH => log.fetch(request),
            DESCRIBE_CONFIGS => log.configs(),
            _ => return None,
        };
        drop(log);
        let response = [Out::default().int(4, id).0, body.0].concat();
        stream.write_all(&Out::default().sized(4, &response).0).ok()?;
    }
}

impl Out {
    fn int(mut self, width: usize, int: i64) -> Out {
        self.0.extend(&int.to_be_bytes()[8 - width..]);
        self
    }

    /// Bytes, after their length in an integer of this width.
    fn sized(self, width: usize, bytes: &[u8]) -> Out {
        let mut out = self.int(width, bytes.len() as i64);
        out.0.extend(bytes);
        out
    }

    fn text(self, text: &str) -> Out {
        self.sized(2, text.as_bytes())
    }

    fn varint(mut self, int: i64) -> Out {
        let mut zigzag = (int << 1) ^ (int >> 63);
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.int(1, zigzag)
    }

    /// A part of a record, which is null if it is empty.
    fn field(self, bytes: &[u8]) -> Out {
        let mut out = self.varint(if bytes.is_empty() { -1 } else { bytes.len() as i64 });
        out.0.extend(bytes);
        out
    }
}

impl<'a> In<'a> {
    fn skip(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count).unwrap()
    }

    fn int(&mut self, width: usize) -> i64 {
        let bytes = self.skip(width);
        let sign = i64::from(bytes[0] as i8 >> 7);
        bytes.iter().fold(sign, |int, byte| int << 8 | i64::from(*byte))
    }

    fn skip_text(&mut self) {
        let length = self.int(2);
        self.skip(length.max(0) as usize);
    }

    /// How many partitions are asked about, in a list of one topic.
    fn partition_count(&mut self) -> i64 {
        self.skip(4);
        self.skip_text();
        self.int(4)
    }
}
