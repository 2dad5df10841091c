//! The dataflow operators, a module each.

pub mod backlog;
pub mod borrowed;
pub mod cells;
pub mod circuit;
pub mod exchange;
pub mod failing;
pub mod flatten;
pub mod gate;
pub mod guard;
pub mod identify;
pub mod inbox;
mod index;
pub mod join;
pub mod keep;
pub mod map;
pub mod operator;
pub mod pair;
pub mod recursion;
pub mod reduce;
pub mod staging;
pub mod stream_take;
pub mod table;
pub mod take;
pub mod threshold;
pub mod union;
pub mod watermark_buffer;
pub mod window;
