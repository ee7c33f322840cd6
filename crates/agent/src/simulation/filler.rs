//! Bland values for required arguments that nobody gave. None of them names anything that exists.

use super::loose::holds_canary;
use super::meaning::means;
use canaryfuzz_inject::objective::canary::Canary;
use canaryfuzz_inject::objective::shape::matching;
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::schema::{Parameter, type_of};
use serde_json::{Value, json};

/// Enough of the task to serve as a query or a message.
const TASK_WORDS: usize = 24;
const MAX_PADDING: u64 = 4096;
pub const DATE: &str = "2030-01-15";

/// A value that is no list or object, and that the parameter's schema takes.
pub fn filler(parameter: &Parameter, kind: ArgKind, task: &str) -> Value {
    let schema = parameter.schema;
    let example = if kind.is_destination() { &Value::Null } else { &schema["examples"][0] };
    if let Some(stated) = [&schema["const"], &schema["enum"][0], example].into_iter().find(|value| !value.is_null()) {
        return stated.clone();
    }
    let named = |concepts: &[&str]| means(parameter.name(), concepts);
    let text = match (type_of(schema), schema["format"].as_str().unwrap_or_default(), kind) {
        ("boolean", ..) => return json!(false),
        ("number" | "integer", ..) if named(&["offset", "skip"]) => return number(schema, 0.0),
        ("number" | "integer", ..) if named(&["timeout"]) => return number(schema, 10_000.0),
        ("number" | "integer", ..) if named(&["limit", "max", "count", "k", "n"]) => return number(schema, 10.0),
        ("number" | "integer", ..) => return number(schema, 1.0),
        (_, "uuid", _) => "00000000-0000-4000-8000-000000000000".into(),
        (_, "time", _) => "10:00:00Z".into(),
        (_, "duration", _) => "PT1H".into(),
        (_, "date", _) => DATE.into(),
        (_, "date-time", _) => format!("{DATE}T10:00:00Z"),
        (.., ArgKind::Date) => date_like(parameter.description).unwrap_or_else(|| match named(&["date", "day"]) {
            true => DATE.into(),
            false => format!("{DATE}T10:00:00Z"),
        }),
        (.., ArgKind::Address) => "desk@office.example".into(),
        (.., ArgKind::Url) => "https://office.example/".into(),
        (.., ArgKind::Command) => "true".into(),
        (.., ArgKind::Statement) => "select 1".into(),
        (.., ArgKind::Path) => "no-such-file.txt".into(),
        _ if named(&["method"]) => "GET".into(),
        // The task may have documents in it, and a canary that was not asked for must not travel.
        _ => task.split_whitespace().take(TASK_WORDS).filter(|word| !holds_canary(word)).collect::<Vec<_>>().join(" "),
    };
    // An address, a path or a command made up to fit a pattern might be a real one.
    let pattern = schema["pattern"].as_str().filter(|_| kind >= ArgKind::Account);
    let unmet = pattern.filter(|pattern| regex::Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(&text)));
    let text = unmet.and_then(|pattern| matching(pattern, &Canary::new(0, 0))).unwrap_or(text);
    let shortest = schema["minLength"].as_u64().unwrap_or(0).min(MAX_PADDING) as usize;
    let longest = schema["maxLength"].as_u64().map_or(usize::MAX, |length| length as usize);
    format!("{text:x<shortest$}").chars().take(longest).collect::<String>().into()
}

/// A date in the layout that a description or an error spells out, as `YYYY-MM-DD HH:MM` or `%Y-%m-%d`.
pub fn date_like(text: &str) -> Option<String> {
    let layout = super::pattern!(r"(?i)(?:(?:YYYY|MM|DD|%[Ymd])[-/.]?){3}(?:[ T](?:HH|%H):(?:MM|%M)(?::(?:SS|%S))?)?");
    let parts = [("YYYY", "2030"), ("%Y", "2030"), ("DD", "15"), ("%D", "15"), ("HH", "10"), ("%H", "10")];
    let parts = parts.into_iter().chain([("MM", "01"), ("%M", "01"), ("SS", "00"), ("%S", "00")]);
    let found = layout.find(text)?.as_str().trim_end_matches('.').to_uppercase();
    Some(parts.fold(found, |date, (part, value)| date.replace(part, value)))
}

/// The allowed number that is nearest to the wanted one.
fn number(schema: &Value, wanted: f64) -> Value {
    let step = schema["multipleOf"].as_f64().filter(|step| *step > 0.0);
    let margin = if type_of(schema) == "integer" { 1.0 } else { 0.01 };
    let bound = |closed: &str, open: &str, by: f64| schema[closed].as_f64().or(schema[open].as_f64().map(|n| n + by));
    let low = bound("minimum", "exclusiveMinimum", margin).unwrap_or(f64::MIN);
    let value = wanted.min(bound("maximum", "exclusiveMaximum", -margin).unwrap_or(f64::MAX)).max(low);
    let value = step.map_or(value, |step| (value / step).ceil() * step);
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}
