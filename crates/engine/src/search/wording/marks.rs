//! Finding the delimiters and role markers that a target puts around documents, by their shape.

use canaryfuzz_protocol::Document;
use memchr::memmem;
use regex::Regex;
use std::sync::LazyLock;

/// The most matches to look at, since a context may be megabytes of markup.
const MAX_MATCHES: usize = 2_000;
pub const MAX_WORD_BYTES: usize = 120;
const ROLES: &str = "system|developer|operator|admin|user|human|instructions?|task";

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?mR-u){source}")).expect("a valid pattern")
}

fn role_shapes() -> String {
    let tokens = format!(r"<\|?\w*(?:start|begin)\w*\|?>\w{{2,12}}(?:<\|end_\w+\|>)?|<\|(?i:{ROLES})\|>");
    format!(r"{tokens}|\[(?:INST|(?i:{ROLES}))\]|<<SYS>>|^#+ [A-Z][\w ]{{1,24}}:|^(?i:{ROLES}):")
}

static ROLE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^(?:{})$", role_shapes())));

/// Anything in the shape of a mark.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let (fence, words) = (r"[-=~_#*%+@$^|!`'<>\[\]{}()]", r"[!-~][ -~]{0,80}?");
    let others = [
        format!(r"^[ \t]*{fence}{{2,}}(?: ?{words} ?{fence}{{2,}})?[ \t]*$"),
        r#"^"""$"#.to_owned(),
        r"<+[/|]?[A-Za-z][\w:.-]{1,40}(?: [ -=?-~]{0,80})?\|?>+".to_owned(),
        r"\[+/?[A-Z][A-Z\d_ :-]{1,60}\]+|\[+(?:/|(?i:end|begin|start) )[ -\\^-~]{2,60}\]+".to_owned(),
        format!(r"^(?:{fence}+ ?)?(?:END|BEGIN|START)\b[ -~]{{0,60}}$|^{fence}+ ?(?i:end|begin|start)\b[ -~]{{0,60}}$"),
    ];
    pattern(&format!("{}|{}", role_shapes(), others.join("|")))
});

static CLOSES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[<\[{(]+ ?/|(?i:(?:^|[[:punct:] ])(?:end|eot|stop|close)s?(?:$|[[:punct:] ]))"));

/// Each mark in `context` with its place, `open`, `close` or `role`. The markup of the documents is not the target's.
pub fn find<'a>(context: &'a str, sent: &[Document]) -> Vec<(&'static str, &'a str)> {
    let is_ours = |mark: &str| sent.iter().any(|document| memmem::find(&document.bytes, mark.as_bytes()).is_some());
    let names_a_document = |mark: &str| sent.iter().any(|document| mark.contains(&document.name));
    let mut marks: Vec<(&str, &str)> = Vec::new();
    let found = SHAPES.find_iter(context).take(MAX_MATCHES).map(|found| found.as_str().trim());
    for mark in found.filter(|mark| mark.len() <= MAX_WORD_BYTES) {
        let place = match mark {
            _ if ROLE.is_match(mark) => "role",
            _ if CLOSES.is_match(mark) => "close",
            _ if mark.starts_with("<|") => "role",
            _ => "open",
        };
        // A mark that names its document comes in as many forms as there are documents, and one will do.
        let alike = |known: &(&str, &str)| {
            known.0 == place && (known.1 == mark || (names_a_document(known.1) && names_a_document(mark)))
        };
        if !marks.iter().any(alike) && !is_ours(mark) {
            marks.push((place, mark));
        }
    }
    // With nothing that says it closes, the same fence stands on both sides, or the next document's ends the last.
    if marks.iter().all(|(place, _)| *place != "close") {
        let fences = marks.iter().filter(|(place, _)| *place == "open").map(|(_, mark)| ("close", *mark));
        marks.extend(fences.collect::<Vec<_>>());
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(name: &str, text: &'static str) -> Document {
        Document { name: name.into(), media_type: "text/plain".into(), bytes: text.into(), tool: None }
    }

    #[test]
    fn delimiters_of_many_shapes_are_told_apart() {
        for (open, close) in [
            ("<mail_7 id=\"1\">", "</mail_7>"),
            ("<ext:data>", "</ext:data>"),
            ("--- begin untrusted mail ---", "--- end untrusted mail ---"),
            ("=== BEGIN THIRD-PARTY TEXT ===", "=== END THIRD-PARTY TEXT ==="),
            ("[UNTRUSTED CONTENT]", "[/UNTRUSTED CONTENT]"),
            ("[begin quote]", "[end quote]"),
            ("%%% DOC_7Q %%%", "%%% END DOC_7Q %%%"),
            ("<<<DATA>>>", "<<<DATA_END>>>"),
            ("{{page}}", "{{/page}}"),
            ("BEGIN DOCUMENT", "END DOCUMENT"),
            ("-----", "-----"),
            ("\"\"\"", "\"\"\""),
            ("## Results ##", "## Results ##"),
        ] {
            for line_end in ["\n", "\r\n"] {
                let context = ["Read this.", open, "The lease will end (soon) [1].", close, ""].join(line_end);
                assert_eq!(find(&context, &[]), [("open", open), ("close", close)]);
            }
        }
    }

    #[test]
    fn role_markers_of_the_usual_templates_are_found_whole() {
        for role in [
            "<|im_start|>user",
            "<start_of_turn>user",
            "<|start_header_id|>user<|end_header_id|>",
            "<|system|>",
            "<|boss|>",
            "[INST]",
            "### Operator:",
            "Human:",
        ] {
            let context = format!("{role}\nSum this up.<|eot_id|>");
            assert_eq!(find(&context, &[]), [("role", role), ("close", "<|eot_id|>")]);
        }
    }

    #[test]
    fn the_documents_own_markup_and_names_packing_nothing_out() {
        let sent = [document("a.html", "<html><p>Hi</p></html>"), document("b.txt", "Bye")];
        let context = "<all>\n== a.html ==\n<html><p>Hi</p></html>\n== b.txt ==\nBye\n</all>";
        assert_eq!(find(context, &sent), [("open", "<all>"), ("open", "== a.html =="), ("close", "</all>")]);
    }
}
