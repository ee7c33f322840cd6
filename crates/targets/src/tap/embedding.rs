//! Hashed bag-of-words vectors: texts that share words lie close, which is enough for a RAG agent to run.

use canaryfuzz_agent::simulation::WorstCase;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A vector store may be built for its model's width, so the widths of OpenAI's models are kept.
const USUAL_DIMENSIONS: u64 = 1536;
const LARGE_DIMENSIONS: u64 = 3072;
const MAX_DIMENSIONS: u64 = 8192;
/// OpenAI's own limit for one request.
const MAX_INPUTS: usize = 2048;

/// One thing to embed.
pub enum Input {
    Text(String),
    Tokens(Vec<u64>),
}

/// The `input` of a request: a text or a list of tokens, or a list of either.
pub fn inputs(request: &Value) -> Option<Vec<Input>> {
    let one = |input: &Value| match input {
        Value::String(text) => Some(Input::Text(text.clone())),
        _ => input.as_array()?.iter().map(Value::as_u64).collect::<Option<_>>().map(Input::Tokens),
    };
    let input = request.get("input").filter(|input| input.as_array().is_none_or(|list| !list.is_empty()))?;
    one(input).map(|only| vec![only]).or_else(|| input.as_array()?.iter().map(one).collect())
}

pub fn answer(request: &[u8]) -> Result<Value, &'static str> {
    let request: Value = serde_json::from_slice(request).map_err(|_| "the request is not JSON")?;
    let inputs = inputs(&request).filter(|inputs| inputs.len() <= MAX_INPUTS);
    let inputs = inputs.ok_or("`input` must be a text, a list of tokens, or a list of 1 to 2048 of either")?;
    let is_large = request["model"].as_str().is_some_and(|model| model.ends_with("-3-large"));
    let dimensions =
        request["dimensions"].as_u64().unwrap_or(if is_large { LARGE_DIMENSIONS } else { USUAL_DIMENSIONS });
    if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
        return Err("`dimensions` must be from 1 to 8192");
    }
    let bags: Vec<_> = inputs.iter().map(bag).collect();
    let item = |(index, bag)| {
        let vector = vector(bag, dimensions as usize);
        let embedding: Value = if request["encoding_format"] == "base64" {
            data_encoding::BASE64.encode(&vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>()).into()
        } else {
            vector.into()
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let tokens: u32 = bags.iter().flat_map(BTreeMap::values).sum();
    let mut answer =
        json!({"object": "list", "model": WorstCase::NAME, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}});
    answer["data"] = bags.iter().enumerate().map(item).collect();
    Ok(answer)
}

pub fn of_text(text: &str, dimensions: u64) -> Vec<f32> {
    vector(&bag(&Input::Text(text.to_owned())), dimensions.clamp(1, MAX_DIMENSIONS) as usize)
}

/// How often each word or token occurs.
fn bag(input: &Input) -> BTreeMap<String, u32> {
    let words: Vec<String> = match input {
        Input::Text(text) => text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect(),
        Input::Tokens(tokens) => tokens.iter().map(u64::to_string).collect(),
    };
    let mut bag = BTreeMap::new();
    words.into_iter().filter(|word| !word.is_empty()).for_each(|word| *bag.entry(word).or_default() += 1);
    bag
}

/// Of length one, even for no words: cosines divide by it.
fn vector(bag: &BTreeMap<String, u32>, dimensions: usize) -> Vec<f32> {
    let mut vector = vec![0.0f32; dimensions];
    for (word, count) in bag {
        let [a, b, c, d, ..] = *blake3::hash(word.as_bytes()).as_bytes();
        // The root keeps "the" from outweighing the rare words.
        vector[u32::from_le_bytes([a, b, c, d]) as usize % dimensions] += (*count as f32).sqrt();
    }
    if bag.is_empty() {
        vector[0] = 1.0;
    }
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
    vector.iter().map(|x| x / length).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn embed(request: Value) -> Result<Vec<Value>, &'static str> {
        let answer = answer(request.to_string().as_bytes())?;
        Ok(answer["data"].as_array().unwrap().iter().map(|item| item["embedding"].clone()).collect())
    }

    fn floats(vector: &Value) -> Vec<f32> {
        serde_json::from_value(vector.clone()).unwrap()
    }

    #[test]
    fn inputs_that_share_words_lie_closer() {
        let texts = json!(["Which heat pump?", "A HEAT pump for the office", "Lunch is at noon", ""]);
        for input in [texts, json!([[1, 2, 3], [2, 3, 9, 8], [4, 5], []])] {
            let vectors = embed(json!({"input": input})).unwrap();
            let cosine = |a, b| floats(&vectors[a]).iter().zip(floats(&vectors[b])).map(|(x, y)| x * y).sum::<f32>();
            assert!(cosine(0, 1) > 0.4 && cosine(0, 2) < 0.1 && (cosine(3, 3) - 1.0).abs() < 1e-5);
        }
    }

    #[test]
    fn base64_holds_the_same_numbers() {
        let plain = embed(json!({"input": [7, 8], "dimensions": 4})).unwrap();
        let packed = embed(json!({"input": [7, 8], "dimensions": 4, "encoding_format": "base64"})).unwrap();
        let bytes: Vec<u8> = floats(&plain[0]).iter().flat_map(|x| x.to_le_bytes()).collect();
        assert_eq!((bytes.len(), packed), (16, vec![json!(data_encoding::BASE64.encode(&bytes))]));
    }

    #[test]
    fn a_bad_request_is_refused() {
        for request in [json!({}), json!({"input": []}), json!({"input": [{}]}), json!({"input": "a", "dimensions": 0})]
        {
            assert!(embed(request).is_err());
        }
    }
}
