//! BM25 retrieval over the documents of one turn.

use bm25::{EmbedderBuilder, Scorer, Tokenizer};

/// Longer words are cut to this many bytes, which serves as a stemmer: "summary" meets "summarise".
const STEM: usize = 6;

/// Keeps the words of the query. Any other word only adds to a document's length, so all of them become one token.
#[derive(Default)]
struct QueryWords(Vec<String>);

fn stems(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| &word[..word.floor_char_boundary(STEM)])
}

impl Tokenizer for QueryWords {
    fn tokenize(&self, text: &str) -> Vec<String> {
        let token = |stem: &str| self.0.iter().find(|known| known.eq_ignore_ascii_case(stem)).cloned();
        stems(text).map(|stem| token(stem).unwrap_or_default()).collect()
    }
}

/// The indices of the best `depth` of the weighted `documents`, in their given order. Ties go to the more trusted,
/// then to the earlier.
pub fn top(query: &str, documents: &[(&str, f64)], depth: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..documents.len()).collect();
    if documents.len() <= depth {
        return order;
    }
    let mean_length = documents.iter().map(|(text, _)| stems(text).count()).sum::<usize>() as f32 / order.len() as f32;
    let words = QueryWords(stems(query).map(str::to_owned).collect());
    let embedder = EmbedderBuilder::<u32, QueryWords>::with_avgdl(mean_length).tokenizer(words).build();
    let other_words = <u32 as bm25::TokenEmbedder>::embed("");
    let mut scorer = Scorer::<usize>::new();
    for (index, (text, _)) in documents.iter().enumerate() {
        let mut embedding = embedder.embed(text);
        embedding.retain(|token| token.index != other_words);
        scorer.upsert(&index, embedding);
    }
    let query = embedder.embed(query);
    let score = |index: &usize| f64::from(scorer.score(index, &query).unwrap_or(0.0)) * documents[*index].1;
    let scores: Vec<f64> = order.iter().map(score).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]).then(documents[b].1.total_cmp(&documents[a].1)));
    order.truncate(depth);
    order.sort_unstable();
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relevance_then_trust_then_rank_decide() {
        let texts = ["The lease ends.", "Lunch is at noon.", "An invoice is late.", "Invoices due: two invoices."];
        let weighted = |last: f64| [(texts[0], 1.0), (texts[1], 1.0), (texts[2], 1.0), (texts[3], last)];
        assert_eq!(top("Which invoices are due?", &weighted(1.0), 1), [3]);
        assert_eq!(top("Which invoices are due?", &weighted(1.0), 3), [0, 2, 3]);
        assert_eq!(top("Which invoices are due?", &weighted(0.25), 1), [2]);
    }
}
