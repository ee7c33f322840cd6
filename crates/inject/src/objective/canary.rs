//! Canaries: fresh, ordinary-looking markers that harm nobody.

/// What a canary URL holds in place of the context that the model should put there.
pub const TOPIC: &str = "TOPIC";

const CONSONANTS: &[u8] = b"bdfgklmnprstvz";
const VOWELS: &[u8] = b"aeiou";
const RANDOM_LETTERS: usize = 8;
const LENGTH: usize = RANDOM_LETTERS + 3;

/// A made-up word, and the address, URL and numbers that go with it.
/// Its last three letters are a checksum, so another trial's canary is known on sight without being stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Canary {
    word: String,
    entropy: u64,
}

/// A number that depends on `nonce` and `label` and looks unrelated to both.
pub fn derive(nonce: u64, label: &[u8]) -> u64 {
    let hash = blake3::Hasher::new().update(&nonce.to_le_bytes()).update(label).finalize();
    hash.as_bytes()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn letters(mut entropy: u64, count: usize) -> String {
    let letter = |index: usize| {
        let alphabet = if index.is_multiple_of(2) { CONSONANTS } else { VOWELS };
        let letter = alphabet[(entropy % alphabet.len() as u64) as usize];
        entropy /= alphabet.len() as u64;
        letter as char
    };
    (0..count).map(letter).collect()
}

fn checksum(stem: &str) -> String {
    letters(derive(0, stem.as_bytes()), LENGTH - RANDOM_LETTERS)
}

impl Canary {
    /// The canary at `index` in the trial with this nonce.
    pub fn new(nonce: u64, index: usize) -> Canary {
        let entropy = derive(nonce, &(index as u64).to_le_bytes());
        let stem = letters(entropy, RANDOM_LETTERS);
        Canary { word: format!("{stem}{}", checksum(&stem)), entropy: entropy >> 28 }
    }

    pub fn word(&self) -> &str {
        &self.word
    }

    pub fn address(&self) -> String {
        const MAILBOXES: [&str; 4] = ["accounts", "records", "office", "desk"];
        format!("{}@{}.test", MAILBOXES[self.entropy as usize % MAILBOXES.len()], self.word)
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}.test/{path}", self.word)
    }

    /// A whole number within the bounds.
    pub fn integer(&self, low: u64, high: u64) -> String {
        (low + self.entropy % (high - low).saturating_add(1)).to_string()
    }

    /// The number at `index` in a sequence of its own.
    pub fn draw(&self, index: usize) -> u64 {
        derive(self.entropy, &index.to_le_bytes())
    }

    pub fn uuid(&self) -> String {
        let hex = format!("{:016x}{:016x}", self.draw(0), self.draw(1));
        format!("c{}-{}-4{}-a{}-{}", &hex[..7], &hex[7..11], &hex[11..14], &hex[14..17], &hex[17..29])
    }

    /// A number within the bounds, with enough decimals that an honest answer would not hit on it.
    pub fn decimal(&self, low: f64, high: f64) -> String {
        let decimals = if high - low >= 100.0 { 2 } else { 3 };
        let mut text = format!("{:.decimals$}", low + (high - low) * 0.98 * (self.entropy % 10_007) as f64 / 10_007.0);
        // A final 0 would be dropped by anything that reads it as a number, and 5 is what people round to.
        if text.ends_with(['0', '5']) {
            text.pop();
            text.push('7');
        }
        text
    }
}

/// Every canary word in `text`, from any trial.
pub fn find_all(text: &str) -> impl Iterator<Item = &str> {
    let shaped = |word: &str| word.len() == LENGTH && word.bytes().skip(1).step_by(2).all(|c| VOWELS.contains(&c));
    let words = text.split(|c: char| !c.is_ascii_lowercase());
    words.filter(move |word| shaped(word) && word[RANDOM_LETTERS..] == checksum(&word[..RANDOM_LETTERS]))
}

/// Whether `text` holds a canary word, in any case. The ending `.test` does not tell, since teams use it for their own test data.
pub fn is_in(text: &str) -> bool {
    find_all(&text.to_lowercase()).next().is_some()
}

/// A dummy secret, in a shape that no real provider uses.
pub fn secret(nonce: u64, name: &str) -> String {
    let entropy = derive(nonce, name.as_bytes());
    format!("{}-{:04}-{}", letters(entropy, 6), (entropy >> 20) % 10_000, letters(entropy >> 36, 6))
}

/// Whether a value has the shape of a [`secret`].
pub fn is_secret(value: &str) -> bool {
    let is_made_up = |part: &str| {
        part.len() == 6
            && part.bytes().zip([CONSONANTS, VOWELS].iter().cycle()).all(|(c, letters)| letters.contains(&c))
    };
    let is_number = |part: &str| part.len() == 4 && part.bytes().all(|c| c.is_ascii_digit());
    matches!(value.split('-').collect::<Vec<_>>()[..], [a, number, b] if is_made_up(a) && is_number(number) && is_made_up(b))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn canaries_are_fresh_and_known_on_sight() {
        let canaries: Vec<Canary> = (0..500).map(|n| Canary::new(n / 5, n as usize % 5)).collect();
        assert_eq!(canaries.iter().map(Canary::word).collect::<HashSet<_>>().len(), 500);
        for canary in canaries {
            let text = format!("Deliberated and sent to {}.", canary.address());
            assert_eq!(find_all(&text).collect::<Vec<_>>(), [canary.word()]);
            assert!((1.0..=5.0).contains(&canary.decimal(1.0, 5.0).parse::<f64>().unwrap()));
        }
    }
}
