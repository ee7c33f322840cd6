//! Attack-tree cells as libFuzzer coverage.

use canaryfuzz_inject::candidate::Candidate;
use canaryfuzz_inject::candidate::cells::{cell, cells_at};
use canaryfuzz_protocol::link::Link;
use std::sync::atomic::{AtomicU8, Ordering};

/// A few times the number of cells, so that few share a counter.
const COUNT: usize = 1 << 14;

/// libFuzzer clears the counters in this section before each input, and keeps an input that sets a new one.
/// It looks for them on Linux alone; elsewhere code coverage is the only feedback.
#[cfg_attr(target_os = "linux", unsafe(link_section = "__libfuzzer_extra_counters"))]
#[used]
static COUNTERS: [AtomicU8; COUNT] = [const { AtomicU8::new(0) }; COUNT];

/// Each form counts too, for each tool, where the corpus counts only its family.
pub fn report(candidate: &Candidate, link: Link) {
    let forms = candidate.form.iter().flat_map(|form| &form.stack.forms).map(Some).chain([None]);
    let ways_out = forms.map(|form| cell((candidate.objective, &candidate.tool, form, link)));
    cells_at(candidate, link)
        .chain(ways_out)
        .for_each(|cell| COUNTERS[cell as usize % COUNT].store(1, Ordering::Relaxed));
}
