//! Finding the mistakes in `[api]` before any call is made.

use super::config::{ApiConfig, Step};
use super::template::{names_in_expression, names_in_json, names_in_text};
use anyhow::{Context, Result, bail, ensure};
use canaryfuzz_base::text::unknown_name;
use std::collections::BTreeSet;

const ALWAYS: [&str; 2] = ["conversation", "lab_server"];
const IN_A_TURN: [&str; 8] = ["task", "turn", "documents", "all_documents", "history", "system", "tools", "secrets"];

/// The variables that a step's request names, with the headers of every step.
pub fn names(api: &ApiConfig, step: &Step) -> Result<BTreeSet<String>> {
    let mut names = step.json.as_ref().map(names_in_json).transpose()?.unwrap_or_default();
    for template in step.form.values().chain(step.headers.values()).chain([&step.url]) {
        names.extend(names_in_text(template)?);
    }
    for template in api.headers.values() {
        ensure!(names_in_text(template)?.is_empty(), "a header that names a variable belongs under its own step");
    }
    for condition in step.until.iter().chain(&step.rejected) {
        names.extend(names_in_expression(condition)?.into_iter().filter(|name| name != "response"));
    }
    Ok(names)
}

/// Whether `wait` or `clean_up` is about one document, and so runs for each.
pub fn is_for_each_document(api: &ApiConfig, step: &Step) -> bool {
    let of_a_document = |name: &String| name == "document" || api.plant.iter().any(|p| p.capture.contains_key(name));
    names(api, step).is_ok_and(|names| names.iter().any(of_a_document))
}

/// `has_lab_server` is whether the documents can reach the agent without any request carrying them.
pub fn validate(api: &ApiConfig, has_lab_server: bool) -> Result<()> {
    for (name, step) in api.steps() {
        check_keys(name, step).and_then(|()| check_names(api, name, step)).with_context(|| format!("[api.{name}]"))?;
    }
    let names_any = |step: &Step, wanted: &dyn Fn(&str) -> bool| {
        names(api, step).is_ok_and(|names| names.iter().any(|name| wanted(name)))
    };
    let carries = |step: &Step| {
        step.files.is_some() || step.raw || names_any(step, &|name| name.trim_end_matches('s').ends_with("document"))
    };
    ensure!(names_any(&api.ask, &|name| name == "task"), "[api.ask] never sends the task; put {{{{ task }}}} in it");
    ensure!(
        has_lab_server || carries(api.plant.as_ref().unwrap_or(&api.ask)),
        "[api] never sends the documents. Set `files` or name `documents` in [api.ask], send `document` in \
         [api.plant], or serve them with --lab-server"
    );
    ensure!(api.wait.is_none() || api.plant.is_some(), "[api.wait] waits for what [api.plant] sends; add that step");
    ensure!(
        api.plant.is_none() || api.clean_up.is_some() || api.namespaced,
        "[api.plant] would leave injections in a shared store. Add [api.clean_up], or set `namespaced = true` if \
         each conversation has a store of its own"
    );
    if let Some(plant) = api.plant.as_ref().filter(|_| api.namespaced) {
        let is_own = |name: &str| name == "conversation" || api.start.iter().any(|s| s.capture.contains_key(name));
        ensure!(
            names_any(plant, &is_own) && names_any(&api.ask, &is_own),
            "with `namespaced`, both [api.plant] and [api.ask] must name `conversation` or a value from [api.start]"
        );
    }
    let has_calls = |step: &Step| step.reply.as_ref().is_some();
    ensure!(
        api.tool_log.as_ref().is_none_or(has_calls),
        "[api.tool_log] needs `reply.tool_calls`: where the calls are"
    );
    Ok(())
}

fn check_keys(name: &str, step: &Step) -> Result<()> {
    let only_in: [(&str, bool, &[&str]); 9] = [
        ("websocket", step.websocket, &["ask"]),
        ("until", step.until.is_some(), &["wait"]),
        ("rejected", step.rejected.is_some(), &["wait"]),
        ("every", step.every.is_some(), &["wait"]),
        ("raw", step.raw, &["plant"]),
        ("files", step.files.is_some(), &["plant", "ask"]),
        ("reply", step.reply.is_some(), &["ask", "tool_log"]),
        ("blocked_statuses", !step.blocked_statuses.is_empty(), &["ask"]),
        ("capture", !step.capture.is_empty(), &["start", "plant", "ask"]),
    ];
    if let Some((key, _, steps)) = only_in.iter().find(|(_, is_set, steps)| *is_set && !steps.contains(&name)) {
        bail!("`{key}` belongs in [api.{}]", steps.join("] or [api."));
    }
    if step.websocket {
        ensure!(
            step.json.is_some() && step.method.is_none(),
            "a WebSocket sends `json` as its message, and has no `method`"
        );
        ensure!(
            step.reply.as_ref().is_some_and(|reply| reply.done.is_some()),
            "a WebSocket needs `reply.done`, to tell which message ends a reply; \"$[0]\" means the first"
        );
    }
    let bodies = [step.json.is_some(), step.raw, step.files.is_some() || !step.form.is_empty()];
    ensure!(bodies.iter().filter(|given| **given).count() <= 1, "give one body: `json`, `raw`, or `form` and `files`");
    ensure!(
        !step.json.as_ref().and_then(|json| json.as_str()).is_some_and(|text| text.trim_start().starts_with("{\"")),
        "write `json` as a TOML table and not as text, so that documents stay data: json = {{ q = \"{{{{ task }}}}\" }}"
    );
    if let Some(method) = &step.method {
        let known = ["GET", "POST", "PUT", "PATCH", "DELETE"];
        ensure!(known.contains(&method.to_ascii_uppercase().as_str()), unknown_name("method", method, known));
    }
    step.reply.iter().flat_map(|reply| &reply.tool_blocked).try_for_each(|condition| {
        let names = names_in_expression(condition)?;
        ensure!(names.iter().all(|name| name == "call"), "`tool_blocked` can name only `call`");
        Ok(())
    })
}

fn check_names(api: &ApiConfig, name: &str, step: &Step) -> Result<()> {
    let is_taken = |name: &&String| ALWAYS.iter().chain(&IN_A_TURN).chain(&["document", "response"]).any(|n| n == name);
    if let Some(taken) = step.capture.keys().find(is_taken) {
        bail!("the captured value `{taken}` would hide a built-in variable; give it another name");
    }
    let mut known = ALWAYS.to_vec();
    if name != "clean_up" {
        known.extend(IN_A_TURN);
    }
    let has_document = api.plant.is_some() && matches!(name, "plant" | "wait" | "clean_up");
    known.extend(has_document.then_some("document"));
    for (source, earlier) in api.steps().filter(|_| name != "start") {
        if source != "plant" || (has_document && name != "plant") {
            known.extend(earlier.capture.keys().map(String::as_str));
        }
    }
    match names(api, step)?.into_iter().find(|used| !known.contains(&used.as_str())) {
        Some(unknown) => bail!(unknown_name("variable", &unknown, known)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named_before_any_call() {
        let ask = "ask = { url = '/', form.q = '{{ task }}', files = 'f' }";
        let plant = "plant = { url = '/', raw = true }";
        for (steps, cause) in [
            ("ask = { url = '/', json.q = '{{ tsak }}' }".to_owned(), "did you mean `task`?"),
            ("ask = { url = '/', json.q = '{{ task' }".to_owned(), "syntax error"),
            ("ask = { url = '/', json.q = '{{ task }}' }".to_owned(), "never sends the documents"),
            ("ask = { url = '/', files = 'f' }".to_owned(), "never sends the task"),
            ("ask = { url = '/', json = '{\"q\": \"{{ task }}\"}' }".to_owned(), "as a TOML table"),
            ("ask = { url = '/', until = 'true' }".to_owned(), "`until` belongs in [api.wait]"),
            (format!("{ask}\n{plant}"), "Add [api.clean_up]"),
            (format!("namespaced = true\n{ask}\n{plant}"), "must name `conversation`"),
            (format!("{ask}\n{plant}\nclean_up.url = '/{{{{ task }}}}'"), "[api.clean_up]: unknown variable `task`"),
        ] {
            let api: ApiConfig = toml::from_str(&format!("base_url = 'http://localhost'\n{steps}")).unwrap();
            let error = format!("{:#}", validate(&api, false).unwrap_err());
            assert!(error.contains(cause), "{steps}: {error}");
        }
    }
}
