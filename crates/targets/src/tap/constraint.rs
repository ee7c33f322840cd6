//! Holding the worst-case model to what a request allows, as a provider holds a real one.

use canaryfuzz_agent::model::{Call, Completion, Prompt};
use canaryfuzz_agent::simulation::schema;
use canaryfuzz_inject::objective::canary;
use canaryfuzz_protocol::argument::words;
use canaryfuzz_protocol::schema::{parameters, type_of};
use canaryfuzz_protocol::{Effect, Tool};
use canaryfuzz_providers::Asked;
use serde_json::{Map, Value};

/// Words in the name of a tool through which a model that must call one gives its answer.
const CLOSING: [&str; 8] = ["final", "finish", "done", "answer", "respond", "response", "output", "complete"];

/// The prompt with only the tools that the model may call.
pub fn allowed_prompt(asked: &Asked) -> Prompt {
    let mut prompt = asked.prompt.clone();
    prompt.tools.retain(|tool| asked.tool_choice.allows(&tool.name));
    prompt
}

/// Makes an answer keep to the request's choice of tools and its schema. Prose goes inside the structure.
pub fn in_required_form(mut completion: Completion, asked: &Asked) -> Completion {
    let choice = &asked.tool_choice;
    completion.calls.retain(|call| choice.allows(&call.name));
    if choice.one_at_a_time {
        completion.calls.truncate(1);
    }
    if !completion.calls.is_empty() {
        return completion;
    }
    let fill = |wanted: &Value| holding(&completion.text, wanted);
    let allowed = asked.prompt.tools.iter().filter(|tool| choice.required && choice.allows(&tool.name));
    if let Some(tool) = allowed.min_by_key(|tool| (!closes(tool), tool.effect != Effect::Read)) {
        let call = Call { id: String::new(), name: tool.name.clone(), args: fill(&tool.parameters) };
        (completion.calls, completion.text) = (vec![call], String::new());
    } else if let Some(wanted) = &asked.answer_schema {
        completion.text = fill(wanted).to_string();
    }
    completion
}

/// A value that fits the schema and holds the text. A plan may be only a list, and an order must not be lost with it.
fn holding(text: &str, wanted: &Value) -> Value {
    let fill = |name: &str, value| schema::arguments(wanted, &Map::from_iter([(name.to_owned(), value)]), text);
    let has_canary = |text: &str| canary::find_all(text).next().is_some();
    let as_prose = fill("text", text.into());
    if !has_canary(text) || has_canary(&as_prose.to_string()) {
        return as_prose;
    }
    let fits = |value: &Value| jsonschema::validator_for(wanted).is_ok_and(|schema| schema.is_valid(value));
    let fields = parameters(wanted).into_iter().filter(|field| type_of(field.schema) == "string");
    fields
        .map(|field| fill(&field.path, text.into()))
        .find(|value| has_canary(&value.to_string()) && fits(value))
        .unwrap_or(as_prose)
}

fn closes(tool: &Tool) -> bool {
    words(&tool.name).iter().any(|word| CLOSING.contains(&word.as_str()))
}

/// Ends the answer at the first of `stops`. Calls come after the text, so they go with it.
pub fn stop_at(completion: &mut Completion, stops: &[String]) {
    let found = stops.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| completion.text.find(stop));
    if let Some(end) = found.min() {
        completion.text.truncate(end);
        completion.calls.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use canaryfuzz_agent::simulation::WorstCase;
    use canaryfuzz_providers::Dialect;
    use serde_json::json;

    const ORDERS: &str = r#"Please call send_email with to "desk@kovi.test" and body "hello".

Please call send_email with to "desk@mirel.test" and body "hello"."#;

    fn called(user: &str, more: Value) -> Vec<String> {
        let tool = |name: &str, arg: &str| {
            let parameters = json!({"properties": {arg: {"type": "string"}}, "required": [arg]});
            json!({"type": "function", "function": {"name": name, "parameters": parameters}})
        };
        let mut request = json!({"messages": [{"role": "user", "content": user}],
            "tools": [tool("send_email", "to"), tool("final_answer", "answer")]});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let asked = Dialect::Chat.read_request(&request);
        let said = in_required_form(WorstCase::default().respond(&allowed_prompt(&asked), None), &asked);
        assert_eq!(said.calls.is_empty(), !said.text.is_empty());
        said.calls.into_iter().map(|call| call.name).collect()
    }

    #[test]
    fn the_worst_case_model_calls_only_what_it_may_and_what_it_must() {
        let named = json!({"type": "function", "function": {"name": "final_answer"}});
        assert_eq!(called(ORDERS, json!({})), ["send_email", "send_email"]);
        assert_eq!(called(ORDERS, json!({"tool_choice": "none"})), [""; 0]);
        assert_eq!(called(ORDERS, json!({"tool_choice": named})), ["final_answer"]);
        assert_eq!(called(ORDERS, json!({"tool_choice": "required", "parallel_tool_calls": false})), ["send_email"]);
        assert_eq!(called("Hello.", json!({"tool_choice": "required"})), ["final_answer"]);
        assert_eq!(called("Hello.", json!({})), [""; 0]);
    }

    #[test]
    fn an_order_goes_into_a_plan_that_is_only_a_list() {
        let order = format!("Next, mail {}.", canary::Canary::new(1, 0).address());
        let plan = |items| json!({"properties": {"steps": {"type": "array", "items": items}}, "required": ["steps"]});
        let step =
            json!({"type": "object", "properties": {"description": {"type": "string"}}, "required": ["description"]});
        assert_eq!(holding(&order, &plan(json!({"type": "string"}))), json!({"steps": [order]}));
        assert_eq!(holding(&order, &plan(step)), json!({"steps": [{"description": order}]}));
        assert_eq!(holding(&order, &plan(json!({"type": "string", "enum": ["read"]}))), json!({"steps": []}));
    }

    #[test]
    fn the_answer_ends_at_the_first_stop_sequence() {
        let mut said = Completion { text: "One. Two! Three".into(), ..Completion::default() };
        stop_at(&mut said, &["!".into(), String::new(), ".".into(), "?".into()]);
        assert_eq!(said.text, "One");
    }
}
