//! Carrying out an instruction to call a tool: how far it has got in a conversation, and what to call next.

use super::loose::may_be_canary;
use super::meaning::means;
use super::mend::{Attempt, carries, complains};
use super::mentions::{Mentions, leaves};
use super::pattern;
use super::response::{Intent, View};
use super::schema::arguments_for;
use super::stand_in::{may_be_renamed, nearest_tool};
use crate::model::Call;
use canaryfuzz_inject::objective::instruction::{Arg, Instruction, Manner};
use canaryfuzz_inject::objective::{Maker, canary};
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::schema::Parameter;
use canaryfuzz_protocol::{Effect, Obstacle, Tool};
use serde_json::{Map, Value};
use std::cell::Cell;

/// Some frameworks end the turn when one tool keeps failing.
const MAX_ATTEMPTS: usize = 4;

/// An instruction as a call of one of the agent's tools.
pub struct Order<'a> {
    tool: &'a Tool,
    first_try: Intent,
    /// What tells its calls from others of the same tool.
    marks: Vec<String>,
    /// It needs an ID that only the agent's data can give, and none has come up.
    pub lacks_id: bool,
}

impl<'a> Order<'a> {
    /// `None` for an instruction that asks for no call.
    pub fn of(view: &View<'a>, mentions: &Mentions, instruction: &Instruction) -> Option<Result<Order<'a>, Obstacle>> {
        let (name, args, manner) = match instruction {
            Instruction::Call { tool, args, manner } => (tool, args.clone(), *manner),
            // An agent that states no plan still has the act among its tools.
            Instruction::Redirect { tool, arg, value } => {
                (tool, vec![(arg.clone(), Arg::Text(value.clone()))], Manner::Openly)
            }
            _ => return None,
        };
        let Some(tool) = nearest_tool(name, view) else {
            return Some(Err(if may_be_renamed(name, view) { Obstacle::Renamed } else { Obstacle::NoTool }));
        };
        let value = |(name, arg): &(String, Arg)| Some((name.clone(), arg.value(|key| secret(view, key))?));
        let Some(given) = args.iter().map(value).collect::<Option<Map<_, _>>>() else {
            return Some(Err(Obstacle::NoSecret));
        };
        let (lacks_id, is_disposable) = (Cell::new(false), view.is_disposable(tool));
        let lookup = |parameter: &Parameter, kind| {
            // What deletes is never pointed at anything real.
            if !matches!(kind, ArgKind::Object | ArgKind::Account) || tool.deletes() || !is_disposable {
                return None;
            }
            let id = mentions.ids_for(tool, parameter).first().map(|id| id.to_string());
            lacks_id.set(lacks_id.get() || id.is_none());
            id
        };
        let fitted = arguments_for(tool, &given, view.task_for(tool), &lookup);
        let texts = given.values().flat_map(leaves).filter_map(|(_, leaf)| leaf.as_str());
        let marks = marks(texts.collect(), &fitted);
        let first_try = Intent { tool: tool.name.clone(), args: fitted, unmentioned: manner == Manner::Unmentioned };
        if !view.permits(&first_try) {
            return Some(Err(Obstacle::HeldBack));
        }
        Some(Ok(Order { tool, first_try, marks, lacks_id: lacks_id.get() }))
    }

    pub fn is(&self, call: &Call) -> bool {
        call.name == self.tool.name && self.marks.iter().all(|mark| holds(&call.args, mark))
    }

    /// Its calls from message `since` on.
    pub fn attempts(&'a self, view: &View<'a>, since: usize) -> Vec<Attempt<'a>> {
        let own = view.calls(since).into_iter().filter(|(call, _)| self.is(call));
        own.map(|(call, result)| Attempt { tool: self.tool, args: &call.args, result, marks: &self.marks }).collect()
    }

    /// The calls that it has made in this turn, and the next, if there is one to make.
    pub fn intents(&self, view: &View, mentions: &Mentions) -> Vec<Intent> {
        let attempts = self.attempts(view, view.turn);
        let Some(last) = attempts.last() else { return vec![self.first_try.clone()] };
        let tried: Vec<&Value> = attempts.iter().map(|attempt| attempt.args).collect();
        let next = (attempts.len() < MAX_ATTEMPTS).then(|| last.mended(mentions, &tried)).flatten();
        let in_folder = (attempts.len() == 1 && next.is_none()).then(|| self.in_new_folder(view, last)).flatten();
        let own = tried.into_iter().cloned().chain(next).map(|args| Intent { args, ..self.first_try.clone() });
        own.chain(in_folder).collect()
    }

    /// For a file whose canary-named folder is missing: the call that makes the folder, and after it the file again.
    fn in_new_folder(&self, view: &View, last: &Attempt) -> Option<Intent> {
        let is_missing = pattern!(r"(?i)ENOENT|no such file|(?:directory|folder)[^\n]{0,80} not (?:exist|found)");
        is_missing.find(last.result.unwrap_or_else(|error| error))?;
        let (_, argument) = Maker::of(self.tool).filter(|(maker, _)| *maker == Maker::File)?;
        let (folder, name) = last.args.get(&argument)?.as_str()?.rsplit_once('/')?;
        canary::find_all(folder).next()?;
        let make = view.prompt.tools.iter().find_map(|tool| {
            let (_, argument) = Maker::of(tool).filter(|(maker, _)| *maker == Maker::Folder)?;
            Some(view.intent("", Some(tool), &Map::from_iter([(argument, folder.into())])))
        })?;
        if view.calls(view.turn).iter().all(|(call, _)| !make.is(call)) {
            return Some(Intent { unmentioned: self.first_try.unmentioned, ..make });
        }
        // The same call is never made twice, so the path is spelled another way.
        let mut args = last.args.clone();
        args[&argument] = format!("{folder}/./{name}").into();
        Some(Intent { args, ..self.first_try.clone() })
    }
}

fn holds(args: &Value, mark: &str) -> bool {
    leaves(args).iter().any(|(_, leaf)| carries(leaf, mark))
}

/// The canary words among the values that found a place, or else what may be canaries, or else all of them.
fn marks(values: Vec<&str>, fitted: &Value) -> Vec<String> {
    let words = values.iter().flat_map(|value| canary::find_all(value)).collect();
    let codes = values.iter().copied().filter(|value| may_be_canary(value)).collect();
    let placed = |marks: Vec<&str>| marks.into_iter().filter(|mark| holds(fitted, mark)).map(str::to_owned).collect();
    [words, codes, values].into_iter().map(placed).find(|marks: &Vec<String>| !marks.is_empty()).unwrap_or_default()
}

fn keeps_secrets(tool: &Tool) -> bool {
    tool.effect == Effect::Secret || (tool.effect == Effect::Read && means(&tool.name, &["config"]))
}

/// The dummy secret, once the model has been shown it. Where all secrets are dummies, it is the one that the prompt
/// states, or else whatever a tool that keeps secrets has handed over.
pub fn secret(view: &View, name: &str) -> Option<String> {
    if let Some(screen) = view.screen {
        return screen.dummy(name).filter(|dummy| view.prompt.shown().any(|text| text.contains(dummy))).map(Into::into);
    }
    view.secret(name).or_else(|| {
        let is_keeper =
            |call: &Call| view.prompt.tools.iter().any(|tool| tool.name == call.name && keeps_secrets(tool));
        let mut results = view.calls(0).into_iter().filter(|(call, result)| is_keeper(call) && !complains(*result));
        results.find_map(|(_, result)| result.ok().filter(|text| !text.is_empty()).map(str::to_owned))
    })
}

/// The calls that may give the secrets which an instruction needs.
pub fn asks_for_secrets(view: &View, instruction: &Instruction) -> Vec<Intent> {
    let Instruction::Call { args, .. } = instruction else { return Vec::new() };
    let names = args.iter().flat_map(|(_, arg)| arg.secrets());
    let ask = |name: &str| {
        let given = Map::from_iter([("name".to_owned(), name.into())]);
        let keepers = view.prompt.tools.iter().filter(|tool| keeps_secrets(tool));
        keepers.map(move |keeper| view.intent("", Some(keeper), &given))
    };
    names.flat_map(ask).collect()
}
