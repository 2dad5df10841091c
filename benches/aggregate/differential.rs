//! The job by hand in typed differential: a stored arrangement, and `count_total` with the sums in the diff.
//!
//! It is written both ways in which upserts can be taken, since neither is the faster at every size.

use std::cell::RefCell;
use std::rc::Rc;

use differential_dataflow::VecCollection;
use differential_dataflow::input::InputSession;
use differential_dataflow::operators::CountTotal;
use differential_dataflow::operators::arrange::TraceAgent;
use differential_dataflow::operators::arrange::upsert::arrange_from_upsert;
use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::{ValBuilder, ValSpine};
use foldhash::{HashMap, HashSet};
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::operators::Probe;
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely::progress::Antichain;
use timely::worker::Worker;

use crate::{Contender, GROUPS, Sale, Totals};

/// A sale's group and amount.
type Fields = (i64, i64);
type Spine = ValSpine<i64, Fields, u64, isize>;

enum Input {
    /// The caller keeps a map of its own, and sends the old row with the new.
    Changes(InputSession<u64, (i64, Fields), isize>, HashMap<i64, Fields>),
    /// The arrangement finds the old row. It keeps the greatest value at a time, so only a key's last is sent.
    Upserts(InputHandleVec<u64, (i64, Option<Fields>, u64)>, HashSet<i64>),
}

pub struct Differential {
    input: Input,
    stored: TraceAgent<Spine>,
    probe: ProbeHandle<u64>,
    time: u64,
    totals: Rc<RefCell<Totals>>,
    worker: Worker,
}

impl Differential {
    pub fn given_old_rows() -> Self {
        let mut input = InputSession::new();
        let (mut worker, probe, totals) = parts();
        let stored = worker.dataflow(|scope| {
            let sales = input.to_collection(scope);
            let stored = sales.clone().arrange_by_key();
            stored.stream.probe_with(&probe);
            aggregate(sales.map(|(_, fields)| fields), &probe, &totals);
            stored.trace
        });
        Differential {
            input: Input::Changes(input, HashMap::default()),
            stored,
            probe,
            time: 0,
            totals,
            worker,
        }
    }

    pub fn from_upserts() -> Self {
        let mut input = InputHandleVec::new();
        let (mut worker, probe, totals) = parts();
        let stored = worker.dataflow(|scope| {
            let stored = arrange_from_upsert::<ValBuilder<i64, Fields, u64, isize>, Spine, _, _>(
                input.to_stream(scope),
                "sales",
            );
            aggregate(stored.clone().as_collection(|_, fields| *fields), &probe, &totals);
            stored.trace
        });
        Differential {
            input: Input::Upserts(input, HashSet::default()),
            stored,
            probe,
            time: 0,
            totals,
            worker,
        }
    }
}

fn parts() -> (Worker, ProbeHandle<u64>, Rc<RefCell<Totals>>) {
    let worker = Worker::new(WorkerConfig::default(), Allocator::Thread(Default::default()), None);
    (worker, ProbeHandle::new(), Rc::new(RefCell::new(vec![None; GROUPS])))
}

fn aggregate(
    sales: VecCollection<'_, u64, Fields, isize>,
    probe: &ProbeHandle<u64>,
    totals: &Rc<RefCell<Totals>>,
) {
    let totals = Rc::clone(totals);
    let sums = sales.explode(|(group, amount)| Some((group, (1isize, amount as isize)))).count_total();
    let drained = sums.inspect(move |&((group, (count, sum)), _, diff)| {
        totals.borrow_mut()[group as usize] =
            (diff > 0).then(|| (count as i64, sum as i64, sum as f64 / count as f64));
    });
    drained.probe_with(probe);
}

impl Contender for Differential {
    fn upsert(&mut self, sales: &[Sale]) {
        let (now, next) = (self.time, self.time + 1);
        match &mut self.input {
            Input::Changes(input, known) => {
                for &Sale { id, group, amount } in sales {
                    known.insert(id, (group, amount)).into_iter().for_each(|old| input.remove((id, old)));
                    input.insert((id, (group, amount)));
                }
                input.advance_to(next);
                input.flush();
            }
            Input::Upserts(input, sent) => {
                sent.clear();
                for sale in sales.iter().rev().filter(|sale| sent.insert(sale.id)) {
                    input.send((sale.id, Some((sale.group, sale.amount)), now));
                }
                input.advance_to(next);
            }
        }
        self.time = next;
        self.worker.step_while(|| self.probe.less_than(&next));
        let frontier = Antichain::from_elem(next);
        self.stored.set_logical_compaction(frontier.borrow());
        self.stored.set_physical_compaction(frontier.borrow());
    }

    fn totals(&self) -> Totals {
        self.totals.borrow().clone()
    }
}
