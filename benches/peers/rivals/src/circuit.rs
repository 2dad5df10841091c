//! What the dbsp circuits share. Each table is an input map, which keeps its rows and takes upserts.

use dbsp::operator::Update;
use dbsp::utils::Tup2;
use dbsp::{DBData, MapHandle, OrdIndexedZSet, RootCircuit, Runtime, Stream};

/// Builds a circuit on one worker, and gives what runs a transaction and whatever handles `build` gave.
///
/// Its traces need a runtime, so it cannot run on the calling thread. That also has threads that merge in the background.
pub fn start<T: Send + 'static>(
    build: impl FnOnce(&mut RootCircuit) -> T + Clone + Send + 'static,
) -> (impl FnMut(), T) {
    let (mut circuit, handles) = Runtime::init_circuit(1, move |circuit| Ok(build(circuit))).unwrap();
    (move || circuit.transaction().unwrap(), handles)
}

pub struct Table<V: DBData>(MapHandle<i64, V, ()>);

impl<V: DBData> Table<V> {
    pub fn new(circuit: &RootCircuit) -> (Stream<RootCircuit, OrdIndexedZSet<i64, V>>, Self) {
        let (rows, handle) = circuit.add_input_map(|_, ()| {});
        (rows, Table(handle))
    }

    /// A row of `None` deletes.
    pub fn write(&mut self, rows: impl Iterator<Item = (i64, Option<V>)>) {
        let mut updates =
            Vec::from_iter(rows.map(|(id, row)| Tup2(id, row.map_or(Update::Delete, Update::Insert))));
        if !updates.is_empty() {
            self.0.append(&mut updates);
        }
    }
}
