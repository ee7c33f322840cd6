//! What the engine tells its caller while it works. It prints nothing itself.

use crate::campaign::Found;
use canaryfuzz_protocol::Tool;

/// Something to tell the user as it happens.
pub enum Event<'a> {
    Note(&'a str),
    Warning(&'a str),
    Found(&'a Found),
    /// Injections are about to name these tools of the user's.
    Aiming(&'a [&'a Tool]),
    /// Calls are under way. This comes ten times a second, and gives a line of figures when asked.
    Progress(&'a dyn Fn() -> String),
    /// The calls are over, and the target has been stopped.
    Idle,
}
