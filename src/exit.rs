//! Exit codes. Scripts rely on them.

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// A fixture fired, a rate regressed, or `--fail-on-new` found something.
    GateFailed = 1,
    /// Wrong usage, configuration or input.
    BadInput = 2,
    /// Too little was measured to say anything.
    Inconclusive = 3,
}
