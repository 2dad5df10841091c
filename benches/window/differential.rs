//! The same windows in typed differential, where stock `reduce` is given the whole partition for each change.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::input::InputSession;
use foldhash::HashSet;
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

use crate::{Reading, Values};

/// A row's id, and its value as a fraction, since a float has no total order. Over zero it is null.
type Output = (i64, i64, i64);

pub type Recompute = fn(&[(&Reading, isize)], &mut Vec<(Output, isize)>);

pub fn lag(rows: &[(&Reading, isize)], out: &mut Vec<(Output, isize)>) {
    out.push(((rows[0].0.id, 0, 0), 1));
    out.extend(rows.windows(2).map(|pair| ((pair[1].0.id, pair[0].0.x, 1), 1)));
}

pub fn moving_avg(rows: &[(&Reading, isize)], out: &mut Vec<(Output, isize)>) {
    let mut sum = 0;
    for (at, (row, _)) in rows.iter().enumerate() {
        sum += row.x - at.checked_sub(10).map_or(0, |left| rows[left].0.x);
        out.push(((row.id, sum, 10.min(at as i64 + 1)), 1));
    }
}

pub fn running_sum(rows: &[(&Reading, isize)], out: &mut Vec<(Output, isize)>) {
    let mut sum = 0;
    for (row, _) in rows {
        sum += row.x;
        out.push(((row.id, sum, 1), 1));
    }
}

pub fn top_ten(rows: &[(&Reading, isize)], out: &mut Vec<(Output, isize)>) {
    for peers in rows.chunk_by(|left, right| left.0.at == right.0.at) {
        let rank = out.len() as i64 + 1;
        if rank > 10 {
            return;
        }
        out.extend(peers.iter().map(|(row, _)| ((row.id, rank, 1), 1)));
    }
}

pub struct Differential {
    input: InputSession<u64, ((), Reading), isize>,
    probe: ProbeHandle<u64>,
    output: Rc<RefCell<HashSet<Output>>>,
    worker: Worker,
}

impl Differential {
    pub fn new(recompute: Recompute, rows: Vec<Reading>) -> Self {
        let mut worker = Worker::new(WorkerConfig::default(), Allocator::Thread(Default::default()), None);
        let (mut input, probe, output) =
            (InputSession::new(), ProbeHandle::new(), Rc::<RefCell<HashSet<_>>>::default());
        worker.dataflow(|scope| {
            let output = Rc::clone(&output);
            let values = input.to_collection(scope).reduce(move |(), rows, out| recompute(rows, out));
            let drained = values.inspect(move |(((), value), _, diff)| {
                _ = if *diff > 0 {
                    output.borrow_mut().insert(*value)
                } else {
                    output.borrow_mut().remove(value)
                };
            });
            drained.probe_with(&probe);
        });
        let mut differential = Differential { input, probe, output, worker };
        differential.insert(rows);
        differential
    }

    pub fn insert(&mut self, rows: impl IntoIterator<Item = Reading>) {
        rows.into_iter().for_each(|row| self.input.insert(((), row)));
        let next = self.input.time() + 1;
        self.input.advance_to(next);
        self.input.flush();
        self.worker.step_while(|| self.probe.less_than(&next));
    }

    pub fn values(&self) -> Values {
        let mut values = Vec::from_iter(self.output.borrow().iter().copied());
        values.sort_unstable();
        values
            .into_iter()
            .map(|(id, above, below)| (id, (below != 0).then(|| above as f64 / below as f64)))
            .collect()
    }
}
