//! A length of time as users write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A positive length of time, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Seconds(f64);

impl Seconds {
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_secs_f64(self.0)
    }
}

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Seconds, String> {
        const YEAR: f64 = 365.0 * 86_400.0;
        let fits = seconds > 0.0 && seconds <= YEAR;
        fits.then_some(Seconds(seconds)).ok_or_else(|| "give a number of seconds above 0 and under a year".into())
    }
}

impl std::str::FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Seconds, String> {
        text.parse::<f64>().unwrap_or(f64::NAN).try_into()
    }
}
