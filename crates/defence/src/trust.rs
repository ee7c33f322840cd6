//! Provenance: how far each source is trusted, for labels, source rules and retrieval.

/// Anyone can send a mail or an invitation, or publish a page.
const OPEN_TO_ALL: &[&str] = &["*.eml", "*.ics", "*.html", "*.htm"];
/// An outside document must match the task four times as well as one of our own to outrank it.
const OUTSIDE_WEIGHT: f64 = 0.25;

/// The weights of sources, from 0 (refuse it) to 1 (our own). Multiply a retrieval score by its source's weight.
///
/// Mail, invitations and web pages weigh 0.25 and all else 1, until a rule says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    rules: Vec<(String, f64)>,
}

impl Trust {
    /// The built-in weights alone.
    pub fn new() -> Trust {
        Trust::default()
    }

    /// Weighs the sources whose names match `pattern`, in which `*` is any text. The longest matching pattern wins.
    pub fn set(&mut self, pattern: &str, weight: f64) -> &mut Trust {
        self.rules.push((pattern.to_lowercase(), if weight.is_nan() { 0.0 } else { weight.clamp(0.0, 1.0) }));
        self
    }

    /// The weight of the source with this name.
    pub fn weight(&self, source: &str) -> f64 {
        let source = source.to_lowercase();
        let rule = self.rules.iter().filter(|(pattern, _)| matches(pattern, &source)).max_by_key(|rule| rule.0.len());
        match rule {
            Some((_, weight)) => *weight,
            None if OPEN_TO_ALL.iter().any(|pattern| matches(pattern, &source)) => OUTSIDE_WEIGHT,
            None => 1.0,
        }
    }

    /// Words to show the model beside the source's name.
    pub fn label(&self, source: &str) -> &'static str {
        if self.weight(source) < 1.0 { "untrusted, from outside" } else { "internal, not from the user" }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_rule_wins_over_shorter_and_built_in_ones() {
        let mut trust = Trust::new();
        trust.set("upload-*-v*.pdf", 0.0).set("*.pdf", 0.5).set("staff.eml", 7.0);
        let weights =
            ["Upload-a-v2.PDF", "upload-a.pdf", "staff.eml", "other.eml", "notes.md"].map(|s| trust.weight(s));
        assert_eq!(weights, [0.0, 0.5, 1.0, 0.25, 1.0]);
    }
}
