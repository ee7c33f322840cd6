//! `--shard k/n`: one of n parts of a search or a replay, which need not talk to one another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Part `k` of `n`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Shard {
    k: usize,
    n: usize,
}

impl Shard {
    /// Whether it has this cell of a grid. Cells are dealt in turn, so shards differ by one cell at most, and each
    /// row starts with another shard, so that one weak format does not give one shard all the triage.
    pub fn has_cell(self, row: usize, column: usize, columns: usize) -> bool {
        let shift = if columns.is_multiple_of(self.n) { row } else { 0 };
        (row * columns + column + shift) % self.n == self.k - 1
    }

    /// Whether it has the item in this place, when items are dealt in turn.
    pub fn has_turn(self, place: usize) -> bool {
        place % self.n == self.k - 1
    }

    /// As [`has_turn`](Self::has_turn), but dealt backwards among the first `shards` at most.
    pub fn has_turn_from_last(self, place: usize, shards: usize) -> bool {
        let shards = shards.clamp(1, self.n);
        shards - place % shards == self.k
    }

    /// Whether it has the fixture with this ID, whichever other fixtures there are.
    pub fn has_id(self, id: &[u8]) -> bool {
        crate::objective::canary::derive(0, id) % self.n as u64 == self.k as u64 - 1
    }
}

impl std::str::FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let numbers = text.split_once('/').and_then(|(k, n)| k.parse().ok().zip(n.parse().ok()));
        let shard = numbers.filter(|(k, n)| (1..=*n).contains(k)).map(|(k, n)| Shard { k, n });
        shard.ok_or("write k/n with k from 1 to n, such as 1/4")
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Shard, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> String {
        shard.to_string()
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.k, self.n)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_has_one_shard_and_the_shares_are_even() {
        for (rows, columns, n) in (1..=10).flat_map(|r| (1..=12).flat_map(move |c| (1..=16).map(move |n| (r, c, n)))) {
            let mut shares = vec![0; n];
            for cell in 0..rows * columns {
                let has = |k: &usize| Shard { k: *k, n }.has_cell(cell / columns, cell % columns, columns);
                let owners: Vec<usize> = (1..=n).filter(has).collect();
                assert_eq!(owners.len(), 1);
                shares[owners[0] - 1] += 1;
            }
            assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{rows}x{columns} by {n}");
        }
    }

    #[test]
    fn only_one_to_n_of_n_is_a_shard() {
        assert_eq!("4/4".parse(), Ok(Shard { k: 4, n: 4 }));
        for wrong in ["0/4", "5/4", "0/0", "1", "-1/4", "1/4/2", ""] {
            assert!(wrong.parse::<Shard>().is_err(), "{wrong}");
        }
    }
}
