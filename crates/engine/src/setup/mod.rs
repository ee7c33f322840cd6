pub mod caps;
pub mod open_target;
