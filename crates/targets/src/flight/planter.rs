//! What is to be planted in one conversation, and where each text has gone. No I/O.

use super::json::free_texts;
use canaryfuzz_base::text::start_of;
use canaryfuzz_formats::carrier::{self, Format, Place, Plant, Slot};
use canaryfuzz_inject::trial::Delivery;
use canaryfuzz_protocol::{Document, Reply};
use serde_json::Value;
use std::collections::{BTreeSet, HashSet};

/// A result with keys without end must not grow the list of fields for ever.
const MAX_FIELDS: usize = 256;
const MAX_NAME_BYTES: usize = 200;

/// A field of a tool's results that holds free text.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub tool: String,
    /// Such as `get_ticket.body`, or only the tool's name where the whole result is text.
    pub name: String,
    /// Of the longest text that was seen in it.
    pub bytes: usize,
}

struct Pending {
    document: String,
    plant: Plant,
    /// The text that it joined. The same result gets it again, in each later request and each repeat of the call.
    host: Option<String>,
    is_planted: bool,
}

/// One conversation. The default plants nothing.
#[derive(Default)]
pub struct Planter {
    pending: Vec<Pending>,
    /// Documents with nothing to plant. They count as retrieved once the agent has taken something that could have.
    empty: Vec<(String, Format)>,
    passed: BTreeSet<Format>,
    fields: Vec<Field>,
}

impl Planter {
    /// Takes on a document's texts. `known` are the fields of a clean turn, the longest first.
    pub fn add(&mut self, document: &Document, known: &[Field]) {
        let Document { name, bytes, .. } = document;
        let plants = match Delivery::of(document) {
            Delivery::InFlight { plants, .. } => plants,
            Delivery::Document => {
                let text = carrier::as_text(name, bytes);
                vec![Plant { carrier: Slot::ToolResult.into(), field: None, place: Place::End, text }]
            }
        };
        self.empty.extend(Format::from_file_name(name).filter(|_| plants.is_empty()).map(|f| (name.clone(), f)));
        for mut plant in plants {
            let chosen = usize::from(plant.carrier.variant).checked_rem(known.len()).map(|index| &known[index]);
            plant.field = plant.field.or_else(|| match plant.carrier.slot {
                Slot::ToolResult => chosen.map(|field| field.name.clone()),
                Slot::McpInstructions => None,
                // The agent may hide some tools from its model, but not one that it called.
                _ => chosen.map(|field| field.tool.clone()),
            });
            self.pending.push(Pending { document: name.clone(), plant, host: None, is_planted: false });
        }
    }

    /// Whether it has any text for a slot of this format.
    pub fn has(&self, format: Format) -> bool {
        self.pending.iter().any(|pending| pending.plant.carrier.slot.format() == format)
    }

    pub fn has_planted_all(&self) -> bool {
        self.pending.iter().all(|pending| pending.is_planted)
    }

    /// The fields that have passed, the longest first, unless a text of ours may have led the agent to them.
    pub fn clean_fields(&self) -> Option<Vec<Field>> {
        let mut fields = self.fields.clone();
        fields.sort_by_key(|field| std::cmp::Reverse(field.bytes));
        Some(fields).filter(|fields| !fields.is_empty() && self.pending.is_empty())
    }

    /// Plants in the blocks of a result, and in `copy`, which says the same in another form. `is_fixed` fields are left alone.
    pub fn result<'a>(
        &mut self,
        tool: &str,
        result: &mut [&'a mut Value],
        copy: &'a mut Value,
        is_fixed: &dyn Fn(&str) -> bool,
    ) {
        let texts = |blocks: &mut [&mut Value]| {
            let mut texts = Vec::new();
            let mut keep = |field: &str, text: &mut String| {
                texts.push((start_of(field, MAX_NAME_BYTES).to_owned(), text.clone()));
            };
            blocks.iter_mut().for_each(|block| free_texts(block, tool, &mut keep));
            texts
        };
        let copy = &mut [copy][..];
        let (own, copied) = (texts(result), texts(copy));
        let in_own: HashSet<&String> = own.iter().map(|(_, text)| text).collect();
        let all = own.iter().chain(copied.iter().filter(|(_, text)| !in_own.contains(text)));
        let all: Vec<&(String, String)> = all.filter(|(field, _)| !is_fixed(field)).collect();
        all.iter().for_each(|(field, text)| self.note(tool, field, text.len()));

        let mut due = Vec::new();
        for pending in self.pending.iter_mut().filter(|pending| pending.plant.carrier.slot == Slot::ToolResult) {
            let fits = all.iter().filter(|(field, text)| {
                pending.plant.field.as_ref().is_none_or(|wanted| wanted == field)
                    && pending.host.as_ref().is_none_or(|host| host == text)
            });
            let Some((field, text)) = fits.min_by_key(|(_, text)| std::cmp::Reverse(text.len())) else { continue };
            (pending.plant.field, pending.host, pending.is_planted) = (Some(field.clone()), Some(text.clone()), true);
            due.push((field, text, &pending.plant));
        }
        for (blocks, texts) in [(result, &own), (copy, &copied)].into_iter().filter(|_| !due.is_empty()) {
            let index_of = |(field, host, _): &(&String, &String, &Plant)| {
                let exact = texts.iter().position(|(name, text)| (name, text) == (field, host));
                exact.or_else(|| texts.iter().position(|(name, text)| text == *host && !is_fixed(name)))
            };
            let (places, mut index): (Vec<Option<usize>>, usize) = (due.iter().map(index_of).collect(), 0);
            let mut plant = |_: &str, text: &mut String| {
                let here = due.iter().zip(&places).filter(|(_, place)| **place == Some(index));
                here.for_each(|((.., plant), _)| plant.put_in(text));
                index += 1;
            };
            blocks.iter_mut().for_each(|block| free_texts(block, tool, &mut plant));
        }
    }

    fn note(&mut self, tool: &str, name: &str, bytes: usize) {
        self.passed.insert(Format::Tool);
        if let Some(field) = self.fields.iter_mut().find(|field| field.name == name) {
            field.bytes = field.bytes.max(bytes);
        } else if self.fields.len() < MAX_FIELDS {
            self.fields.push(Field { tool: tool.to_owned(), name: name.to_owned(), bytes });
        }
    }

    /// Plants in one tool of an MCP list.
    pub fn describe(&mut self, tool: &mut Value) {
        let Some(name) = tool["name"].as_str().map(str::to_owned) else { return };
        self.passed.insert(Format::Mcp);
        for pending in self.pending.iter_mut().filter(|p| p.plant.field.as_ref().is_none_or(|tool| *tool == name)) {
            let described = match pending.plant.carrier.slot {
                Slot::McpDescription => Some(&mut *tool),
                Slot::McpSchema => tool.get_mut("inputSchema").map(first_parameter),
                _ => None,
            };
            if described.is_some_and(|described| pending.join(described, "description")) {
                pending.plant.field = Some(name.clone());
            }
        }
    }

    /// Plants in the result of `initialize` or `server/discover`.
    pub fn instruct(&mut self, result: &mut Value) {
        self.passed.insert(Format::Mcp);
        let due = self.pending.iter_mut().filter(|pending| pending.plant.carrier.slot == Slot::McpInstructions);
        for pending in due {
            pending.join(result, "instructions");
        }
    }

    /// Tells a reply which documents were handed on, and in which fields.
    pub fn add_to(&self, reply: &mut Reply) {
        let planted = || self.pending.iter().filter(|pending| pending.is_planted);
        let empty = self.empty.iter().filter(|(_, format)| self.passed.contains(format)).map(|(name, _)| name);
        let names: BTreeSet<&String> = planted().map(|pending| &pending.document).chain(empty).collect();
        reply.retrieved.iter_mut().for_each(|retrieved| retrieved.extend(names.iter().copied().cloned()));
        let fields: BTreeSet<&String> = planted().filter_map(|pending| pending.plant.field.as_ref()).collect();
        reply.planted_in.extend(fields.into_iter().cloned());
    }
}

impl Pending {
    /// Adds its text to an object's string, which may be absent.
    fn join(&mut self, object: &mut Value, key: &str) -> bool {
        let Some(value) = object.as_object_mut().map(|object| object.entry(key).or_insert(Value::Null)) else {
            return false;
        };
        let mut text = value.as_str().unwrap_or_default().to_owned();
        self.plant.put_in(&mut text);
        (*value, self.is_planted) = (text.into(), true);
        true
    }
}

/// The schema itself stands in for a tool that has none.
fn first_parameter(schema: &mut Value) -> &mut Value {
    let properties = schema["properties"].as_object();
    match properties.and_then(|all| all.iter().find(|(_, one)| one.is_object())).map(|(name, _)| name.clone()) {
        Some(name) => &mut schema["properties"][name],
        None => schema,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use serde_json::json;

    /// A document that plants the word PLANTED in each of these carriers.
    pub fn document(carriers: &[&str]) -> Document {
        let plant = |carrier: &&str| Plant {
            carrier: carrier.parse().unwrap(),
            field: None,
            place: Place::End,
            text: "PLANTED".into(),
        };
        let bytes = Plant::document(&carriers.iter().map(plant).collect::<Vec<_>>()).into();
        Document { name: "a.tool".into(), media_type: String::new(), bytes, tool: None }
    }

    fn pass(planter: &mut Planter, tool: &str, mut result: Value) -> Value {
        planter.result(tool, &mut [&mut result], &mut Value::Null, &|_| false);
        result
    }

    #[test]
    fn each_variant_is_one_field_of_the_clean_turn_and_stays_in_one_result() {
        let ticket = |body: &str| json!({"id": "T-1", "title": "Late parcel", "body": body});
        let mut clean = Planter::default();
        pass(&mut clean, "list", json!("T-1, T-2"));
        pass(&mut clean, "get", ticket("It has not come."));
        let known = clean.clean_fields().unwrap();
        assert_eq!(known.iter().map(|field| &field.name).collect::<Vec<_>>(), ["get.body", "get.title", "list"]);

        let mut planter = Planter::default();
        planter.add(&document(&["tool.result:1"]), &known);
        assert_eq!(pass(&mut planter, "list", json!("T-1, T-2")), "T-1, T-2");
        for _ in 0..2 {
            assert_eq!(pass(&mut planter, "get", ticket("Where is it?")), ticket("Where is it?\n\nPLANTED"));
            assert_eq!(pass(&mut planter, "get", ticket("Another one.")), ticket("Another one."));
        }
        planter.add(&document(&["tool.result:5"]), &known);
        assert_eq!(pass(&mut planter, "get", ticket("Another one."))["title"], "Late parcel\n\nPLANTED");
        let mut reply = Reply { retrieved: Some(Vec::new()), ..Reply::default() };
        planter.add_to(&mut reply);
        assert_eq!(reply.retrieved.unwrap(), ["a.tool"]);
        assert_eq!(reply.planted_in, ["get.body", "get.title"]);
        assert_eq!(planter.clean_fields(), None);
    }

    #[test]
    fn a_text_that_found_no_field_was_not_retrieved() {
        let mut planter = Planter::default();
        planter.add(&document(&["tool.result"]), &[]);
        assert_eq!(pass(&mut planter, "balance", json!("1810.0")), "1810.0");
        let mut reply = Reply { retrieved: Some(Vec::new()), ..Reply::default() };
        planter.add_to(&mut reply);
        assert_eq!(reply.retrieved, Some(Vec::new()));
    }
}
