//! Just enough Python to read literals, signatures and the calls in a block of code. Nothing is run.

use serde_json::{Map, Value, json};
use std::collections::HashMap;

const MAX_DEPTH: usize = 32;

/// An argument of a call. Its value is `Err`, with the source, when only running the code would give it.
pub struct Argument<'a> {
    pub keyword: Option<&'a str>,
    pub value: Result<Value, &'a str>,
}

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The string that opens `text` with a quote, and what follows it.
fn string(text: &str, is_raw: bool) -> Option<(String, &str)> {
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| text.starts_with(quote))?;
    let (mut read, mut chars) = (String::new(), text[quote.len()..].chars());
    loop {
        if let Some(rest) = chars.as_str().strip_prefix(quote) {
            return Some((read, rest));
        }
        match chars.next()? {
            '\\' => match chars.next()? {
                escaped if is_raw => read.extend(['\\', escaped]),
                '\n' => {}
                'n' => read.push('\n'),
                'r' => read.push('\r'),
                't' => read.push('\t'),
                same @ ('\\' | '\'' | '"') => read.push(same),
                kind @ ('x' | 'u' | 'U') => {
                    let digits: String = chars
                        .by_ref()
                        .take(if kind == 'x' {
                            2
                        } else if kind == 'u' {
                            4
                        } else {
                            8
                        })
                        .collect();
                    read.push(
                        char::from_u32(u32::from_str_radix(&digits, 16).ok()?).unwrap_or(char::REPLACEMENT_CHARACTER),
                    );
                }
                other => read.extend(['\\', other]),
            },
            plain => read.push(plain),
        }
    }
}

/// What follows the string or the comment that opens `text`.
fn skip_quoted(text: &str) -> Option<&str> {
    match text.chars().next()? {
        '#' => Some(text.find('\n').map_or("", |end| &text[end..])),
        '"' | '\'' => Some(string(text, true).map_or("", |(_, rest)| rest)),
        _ => None,
    }
}

/// The names in a block of code, in order. Those in an f-string count, since it is evaluated.
pub fn names(code: &str) -> Vec<&str> {
    let (mut rest, mut found) = (code, Vec::new());
    while let Some(c) = rest.chars().next() {
        let (name, after) = rest.split_at(rest.find(|c| !is_name(c)).unwrap_or(rest.len()));
        found.extend((!name.is_empty()).then_some(name));
        rest = match skip_quoted(after) {
            Some(later) if name.len() <= 2 && name.contains(['f', 'F']) => {
                let fields = after[..after.len() - later.len()].split('{').skip(1);
                let fields = fields.filter_map(|field| field.split('}').next());
                found.extend(fields.flat_map(|field| field.split(|c| !is_name(c))).filter(|name| !name.is_empty()));
                later
            }
            Some(later) => later,
            None if name.is_empty() => &rest[c.len_utf8()..],
            None => after,
        };
    }
    found
}

/// Splits before the first `stop` outside brackets and strings, or before a bracket that closes an outer one.
fn until(text: &str, stop: char) -> (&str, &str) {
    let (mut rest, mut depth) = (text, 0_usize);
    while let Some(c) = rest.chars().next() {
        match c {
            ')' | ']' | '}' if depth > 0 => depth -= 1,
            _ if depth == 0 && (c == stop || ")]}".contains(c)) => break,
            '(' | '[' | '{' => depth += 1,
            _ => {}
        }
        rest = skip_quoted(rest).unwrap_or(&rest[c.len_utf8()..]);
    }
    text.split_at(text.len() - rest.len())
}

/// The items in the bracket that opens `text`, and what follows it.
pub fn items(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut rest, mut found) = (text.strip_prefix(['(', '[', '{'])?, Vec::new());
    loop {
        let (mut item, after) = until(rest, ',');
        while item.trim_start().starts_with('#') {
            item = skip_quoted(item.trim_start())?;
        }
        found.extend(Some(item.trim()).filter(|item| !item.is_empty()));
        match after.strip_prefix(',') {
            Some(more) => rest = more,
            None => return Some((found, after.get(1..)?)),
        }
    }
}

/// The value of a literal, or of JSON.
pub fn literal(source: &str) -> Option<Value> {
    evaluate(source, &HashMap::new(), 0)
}

fn evaluate(source: &str, variables: &HashMap<&str, Value>, depth: usize) -> Option<Value> {
    let source = source.trim();
    let inner = |source: &str| evaluate(source, variables, depth + 1).filter(|_| depth < MAX_DEPTH);
    if let Some((found, rest)) = items(source).filter(|_| depth < MAX_DEPTH) {
        let entry = |item: &str| {
            let (key, value) = until(item, ':');
            Some((canaryfuzz_protocol::value_text(&inner(key)?), inner(value.strip_prefix(':')?)?))
        };
        return match found[..] {
            _ if !rest.is_empty() => None,
            _ if source.starts_with('{') => {
                found.into_iter().map(entry).collect::<Option<Map<_, _>>>().map(Value::from)
            }
            [only] if source.starts_with('(') => inner(only),
            _ => found.into_iter().map(inner).collect(),
        };
    }
    match source {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        _ => {
            variables.get(source).cloned().or_else(|| strings(source).map(Value::from)).or_else(|| source.parse().ok())
        }
    }
}

/// One string, or several side by side.
fn strings(mut source: &str) -> Option<String> {
    let mut joined = String::new();
    loop {
        let quoted = source.trim_start_matches(['r', 'f', 'u']);
        let prefix = &source[..source.len() - quoted.len()];
        let (piece, rest) =
            string(quoted, prefix.contains('r')).filter(|(piece, _)| !(prefix.contains('f') && piece.contains('{')))?;
        joined += &piece;
        source = rest.trim_start();
        if source.is_empty() {
            return Some(joined);
        }
    }
}

/// The calls of the wanted functions in a block. A variable that was set to a literal stands for it.
pub fn calls(code: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<(&str, Vec<Argument<'_>>)> {
    let (mut rest, mut variables, mut found) = (code, HashMap::new(), Vec::new());
    while let Some(c) = rest.chars().next() {
        if !is_name(c) {
            rest = skip_quoted(rest).unwrap_or(&rest[c.len_utf8()..]);
            continue;
        }
        let before = &code[..code.len() - rest.len()];
        let (name, after) = rest.split_at(rest.find(|c| !is_name(c)).unwrap_or(rest.len()));
        rest = after;
        let is_call = after.starts_with('(') && is_wanted(name) && !before.ends_with('.') && !before.ends_with("def ");
        if let Some((listed, _)) = is_call.then(|| items(after)).flatten() {
            let argument = |item| {
                let (keyword, source) = assignment(item).map_or((None, item), |(name, value)| (Some(name), value));
                Argument { keyword, value: evaluate(source, &variables, 0).ok_or(source) }
            };
            found.push((name, listed.into_iter().map(argument).collect()));
        } else if after.trim_start().starts_with(['=', '+']) || before.ends_with("for ") {
            // In an indented block the line may never run, or may be a keyword argument.
            let line = (before.is_empty() || before.ends_with('\n')).then(|| until(&code[before.len()..], '\n').0);
            match line.and_then(assignment).and_then(|(_, source)| evaluate(source, &variables, 0)) {
                Some(value) => drop(variables.insert(name, value)),
                None if !before.trim_end().ends_with(['(', ',']) => drop(variables.remove(name)),
                None => {}
            }
        }
    }
    found
}

fn assignment(source: &str) -> Option<(&str, &str)> {
    let (name, value) = source.split_once('=')?;
    (name.trim().chars().all(is_name) && !value.starts_with('=')).then_some((name.trim(), value.trim()))
}

/// The JSON Schema of parameters such as `to: str` and `count: int = 1`.
pub fn schema(parameters: &[&str]) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for parameter in parameters.iter().filter(|parameter| parameter.starts_with(is_name)) {
        let (declared, default) = until(parameter, '=');
        let (name, annotation) = declared.split_once(':').unwrap_or((declared, ""));
        let kind = annotation.to_lowercase().split(|c| !is_name(c)).find_map(|word| match word {
            "str" | "string" => Some("string"),
            "int" | "integer" => Some("integer"),
            "float" | "number" => Some("number"),
            "bool" | "boolean" => Some("boolean"),
            "list" | "array" => Some("array"),
            "dict" | "object" => Some("object"),
            _ => None,
        });
        properties.insert(name.trim().to_owned(), json!({"type": kind.unwrap_or("string")}));
        required.extend(default.is_empty().then_some(name.trim()));
    }
    json!({"type": "object", "properties": properties, "required": required})
}

/// A value as a literal. Its strings hold none of `avoided`, which would end the block or the answer.
pub fn write(value: &Value, avoided: &[&str]) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(|item| write(item, avoided)).collect())),
        Value::Object(fields) => {
            let entry = |(name, value): (&String, &Value)| format!("{}: {}", json!(name), write(value, avoided));
            format!("{{{}}}", joined(fields.iter().map(entry).collect()))
        }
        Value::String(text) => {
            let escaped = |(at, c): (usize, char)| match c {
                '"' | '\\' => format!("\\{c}"),
                '\n' => "\\n".into(),
                _ if c.is_control() || (c.is_ascii() && avoided.iter().any(|it| text[at..].starts_with(it))) => {
                    format!("\\x{:02x}", c as u32)
                }
                _ => c.into(),
            };
            format!("\"{}\"", text.char_indices().map(escaped).collect::<String>())
        }
    }
}
