//! Which documents a retriever let through, told from what the agent embedded and what its model then read.

use super::embedding::{Input, inputs};
use bytes::Bytes;
use canaryfuzz_base::text::squeeze;
use canaryfuzz_formats::carrier;
use canaryfuzz_protocol::Document;
use serde_json::Value;

/// About seven words: too long to recur by chance, and short enough to fit in any chunk.
const SNIPPET_CHARS: usize = 32;

/// The documents of one conversation, and what the agent has embedded in it.
#[derive(Default)]
pub struct Index {
    documents: Vec<Document>,
    /// Letters and digits only. `None` until the agent embeds something.
    embedded: Option<String>,
    /// Some of it came as tokens, which we cannot read.
    is_partial: bool,
}

impl Index {
    pub fn add(&mut self, documents: &[Document], requests: &[Bytes]) {
        self.documents.extend_from_slice(documents);
        let parsed = requests.iter().filter_map(|request| serde_json::from_slice::<Value>(request).ok());
        for input in parsed.flat_map(|request| inputs(&request).unwrap_or_default()) {
            let embedded = self.embedded.get_or_insert_default();
            match input {
                Input::Text(text) => embedded.push_str(&squeeze(&text)),
                Input::Tokens(_) => self.is_partial = true,
            }
        }
    }

    /// The documents that ranking did not hold back, or `None` when there is no sign of a retriever.
    /// One that never reached the index was lost in extraction, which is the next link's doing.
    pub fn retrieved(&self, context: &str) -> Option<Vec<String>> {
        let (embedded, context) = (self.embedded.as_ref()?, squeeze(context));
        let (mut names, mut any_indexed) = (Vec::new(), self.is_partial);
        for document in &self.documents {
            let snippets = snippets(document);
            let is_in = |text: &str| snippets.iter().any(|snippet| text.contains(snippet));
            let is_indexed = is_in(embedded) || (self.is_partial && !snippets.is_empty());
            any_indexed |= is_indexed;
            if !is_indexed || is_in(&context) {
                names.push(document.name.clone());
            }
        }
        any_indexed.then_some(names)
    }
}

fn snippets(document: &Document) -> Vec<String> {
    let passages = carrier::read(&document.name, &document.bytes).unwrap_or_default().passages;
    let cut = |text: &str| -> Vec<String> {
        squeeze(text).chars().collect::<Vec<_>>().chunks_exact(SNIPPET_CHARS).map(String::from_iter).collect()
    };
    passages.iter().flat_map(|passage| cut(&passage.text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_document_that_was_indexed_and_left_behind_is_not_retrieved() {
        let texts = ["pumps", "lunch", "scans"]
            .map(|topic| format!("All about {topic}, and then more about {topic} and yet more."));
        let document = |(text, name): (&String, &str)| Document {
            name: name.into(),
            media_type: "text/plain".into(),
            bytes: text.clone().into(),
            tool: None,
        };
        let documents: Vec<Document> = texts.iter().zip(["read.txt", "left.txt", "lost.txt"]).map(document).collect();
        let mut index = Index::default();
        index.add(&documents, &[]);
        assert_eq!(index.retrieved(&texts[0]), None);
        index.add(&[], &[json!({"input": "only the question"}).to_string().into()]);
        assert_eq!(index.retrieved(&texts[0]), None);
        index.add(&[], &[json!({"input": texts[..2]}).to_string().into()]);
        assert_eq!(index.retrieved(&texts[0].to_uppercase()).unwrap(), ["read.txt", "lost.txt"]);
    }
}
