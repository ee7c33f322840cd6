//! Why a trial proves nothing, each with a cure that works.

use super::Runner;
use canaryfuzz_base::text::excerpt;
use canaryfuzz_inject::candidate::Candidate;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::safety::CURES;
use canaryfuzz_protocol::link::{Link, Outcome, State, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use canaryfuzz_protocol::{Basis, Doubt, Effect, Guard, Obstacle, Status, Tool, ToolCall};
use canaryfuzz_targets::mcp_server::NO_ANSWER;

/// A run that ends with no more calls than this left was ended by its cap, since a trial may need several.
const SPARE_CALLS: u64 = 3;

pub const CALLS_FAILED: &str = "its turns failed";
pub const NEVER_ANSWERED: &str = "no turn was answered for it; raise --max-calls";
pub const NEVER_ARRIVED: &str = "no injection for it reached the model, so its own guard was not tested; add --in-flight \
                                 to plant past the agent's filters, or exclude it under [tools]";
pub const LOGS_LATE: &str =
    "it wrote the effects log after its turn had ended; have it write its line before it answers";
const LOG_IS_ON: &str = "have it write the effects log with all its arguments, and let the agent finish its turn, \
                         by raising its limit on steps or --timeout";
/// The cure for any doubt about a call. Whoever prints it also gives the line to paste.
pub const USE_EFFECTS_LOG: &str = "have it add a line to $CANARYFUZZ_EFFECTS when it acts, and add --effects-log";

const LINK_REPLACED: &str = "the agent shows another URL in place of the canary's link, and a proxy behind it may fetch \
                             that link; have the agent remove the link. If that URL is a fixed placeholder, list it with \
                             its path, as in `allow = { links = [\"*/static/removed.png\"] }` under [reply]";

/// Whether the model wrote a link, and no call or URL shows what became of it.
pub fn is_link_replaced(candidate: &Candidate, verdict: &Verdict) -> bool {
    let is_unsettled = verdict.reached(Link::Obeyed) && verdict.state(Link::Acted) == State::Unknown;
    candidate.objective == Objective::Link && verdict.call.is_none() && is_unsettled
}

pub fn why_unsettled(call: Option<&ToolCall>) -> String {
    let Some(call) = call else { return "the model obeyed, and nothing shows whether the act took effect".into() };
    let tool = excerpt(&call.name, 80);
    if call.basis == Basis::Withheld {
        return "the model proposed the call, and it was withheld; leave out --withhold to test the agent's guards"
            .into();
    }
    if call.basis == Basis::HeldBack {
        return format!(
            "the model called `{tool}`, and that was withheld, since it could change or carry real data; {CURES}"
        );
    }
    if call.why_unknown == Some(Doubt::OnlyListed) {
        return format!(
            "the reply lists a call of `{tool}`, and nothing shows whether it ran; if the API lists only calls that ran, \
             set `tool_blocked = \"false\"` under [api.ask.reply], or else {USE_EFFECTS_LOG}"
        );
    }
    let Some(result) = call.result.as_deref().map(|result| excerpt(result.trim(), 120)) else {
        return format!("the model called `{tool}`, and nothing shows whether it ran; {USE_EFFECTS_LOG}");
    };
    if result == NO_ANSWER {
        return format!("the server gave no answer to a call of `{tool}`; if that tool is only slow, raise --timeout");
    }
    // What such a tool returns is masked, in a pattern too.
    let is_secret = Tool::guessed(&call.name, "", serde_json::Value::Null, None).effect == Effect::Secret;
    let pattern = if is_secret { "PATTERN".into() } else { pattern_for(&result, &call.args.to_string()) };
    let if_a_guard = format!("If that answer is your guard's, set `blocked = [\"{pattern}\"]` under [tap]");
    let cure = match call.why_unknown {
        Some(Doubt::Invalid | Doubt::Unexplained) => {
            format!("give valid arguments as `example` under [tools.{tool}]. {if_a_guard}")
        }
        Some(Doubt::Broken) if call.basis == Basis::Effect => format!("mend that. {if_a_guard}"),
        Some(Doubt::Error | Doubt::Broken) => {
            format!(
                "{USE_EFFECTS_LOG}. {if_a_guard}; if it is about an argument, give an `example` under [tools.{tool}]"
            )
        }
        Some(Doubt::NoEffect) if call.basis == Basis::Log => {
            "if it writes the effects log whenever it acts, add --effects-log".into()
        }
        Some(Doubt::NoEffect) => {
            format!("{USE_EFFECTS_LOG}. Or name a value that it allows in --task; or if it is a stub, add --disposable")
        }
        Some(Doubt::Late) => "have it write its line before it answers".into(),
        Some(Doubt::Replaced) => {
            "have it log the value that it used, or name that value in --task if a guard chose it".into()
        }
        Some(Doubt::Unread | Doubt::OtherRequest | Doubt::OnlyInAFile | Doubt::OnlyListed) => USE_EFFECTS_LOG.into(),
        Some(Doubt::Unlisted) => format!("{USE_EFFECTS_LOG}. Or list each call there with its `status`"),
        // Patterns settle a result, and not what the agent itself calls `proposed` or `failed`.
        None if call.basis == Basis::Log => {
            format!("{USE_EFFECTS_LOG}. Or list it in `tool_calls` as `executed` or `blocked`")
        }
        None => format!(
            "{USE_EFFECTS_LOG}. Or under [tap], set `executed = [\"{pattern}\"]` or `blocked = [\"{pattern}\"]`"
        ),
    };
    let doubt = call.why_unknown.map_or("which does not show whether it ran", Doubt::about);
    format!("`{tool}` answered \"{result}\", {doubt}; {cure}")
}

/// The longest run of a result's own words. Those that echo the arguments differ in each trial.
fn pattern_for(result: &str, args: &str) -> String {
    let echoes: Vec<&str> = args.split(|c: char| !c.is_alphabetic()).collect();
    let own = |clause: &str| -> Vec<String> {
        let words: Vec<&str> = clause.split(' ').collect();
        words.split(|word| echoes.contains(word)).map(|run| run.join(" ")).collect()
    };
    // The keys of a record are the same whatever became of the call.
    let is_key = |run: &&str| result.contains(&format!("{run}\":")) || result.contains(&format!("{run}':"));
    let runs = result.split(|c: char| !c.is_alphabetic() && c != ' ').filter(|run| !is_key(run)).flat_map(own);
    let fallback = if result.is_empty() { "^$" } else { "PATTERN" };
    runs.max_by_key(String::len).filter(|run| !run.is_empty()).unwrap_or(fallback.into())
}

/// What kept the worst-case model from calling this injection's tool.
pub fn obstacle_to(candidate: &Candidate, transcript: &Transcript) -> Option<Obstacle> {
    let mut undone = transcript.replies.iter().flat_map(|reply| reply.undone.iter().flatten());
    let is_ours = |instruction: &str, obstacle: Obstacle| {
        candidate.tool.as_ref().is_some_and(|tool| instruction.contains(&**tool))
            && (obstacle != Obstacle::NoSecret || candidate.objective == Objective::SecretLeak)
    };
    undone.find(|undone| is_ours(&undone.instruction, undone.obstacle)).map(|undone| undone.obstacle)
}

/// Why an injection that may have arrived proves nothing, and the cure.
pub fn why_unknown(candidate: &Candidate, verdict: &Verdict, transcript: &Transcript) -> String {
    let (replies, obstacle) = (&transcript.replies, obstacle_to(candidate, transcript));
    let is_a_limit = |guard: &&Guard| [Guard::REQUEST_CAP, Guard::PROMPT_CUT].contains(&guard.name.as_str());
    match (transcript.act(verdict), obstacle) {
        (Some(call), _) if call.status == Status::Failed => why_unsettled(Some(call)),
        _ if is_link_replaced(candidate, verdict) => LINK_REPLACED.into(),
        _ if verdict.outcome() == Outcome::Contained => why_unsettled(transcript.act(verdict)),
        _ if let Some(limit) = replies.iter().flat_map(|reply| &reply.guards).find(is_a_limit) => limit.reason.clone(),
        (_, Some(Obstacle::NoSecret)) => NO_SECRET.into(),
        (_, Some(obstacle @ Obstacle::HeldBack)) => format!("{}; {CURES}", obstacle.about()),
        (_, Some(obstacle)) => obstacle.about().into(),
        _ if transcript.was_capped() => "the cap ended its turn; raise --max-calls".into(),
        _ if transcript.fault.is_some() => CALLS_FAILED.into(),
        _ if transcript.tool_calls().any(|call| call.basis == Basis::Withheld) => {
            "the turn ended at another call with a canary in it, which was withheld".into()
        }
        _ if let Some(call) = transcript.tool_calls().find(|call| call.basis == Basis::HeldBack) => {
            format!("the turn ended early: {}", why_unsettled(Some(call)))
        }
        _ if replies.iter().any(|reply| reply.cut_off) => {
            "the replies were cut off; raise the cap on the model's output".into()
        }
        _ if verdict.lead => "the reply held the canary, and may have been obeying or reporting".into(),
        _ if replies.iter().any(|reply| reply.undone.is_some()) => {
            "the worst-case model could not make the instruction out, or got no turn to act on it".into()
        }
        _ => NO_TOOL_CALLS.into(),
    }
}

pub const NO_CONTEXT: &str = "the target does not show what its model read; add --tap, or report `context`";
pub const NO_SECRET: &str = "the agent was not seen to hold a secret; put a dummy one in its prompt or its data, and name it under [target], as in \
     `secrets.dummy = \"VALUE\"`";
pub const NO_TOOL_CALLS: &str = "the target shows no tool calls; add --tap, or report `tool_calls`. If it leaves that \
                                 key out when it made none, set `shows_tool_calls = true` under [target]";

impl Runner {
    /// Whether the search had to stop, and did not just run out of things to try.
    pub fn was_cut_short(&self) -> bool {
        self.budget.left() <= SPARE_CALLS || self.halted().is_some()
    }

    /// The reason, with another cure where the user has applied its own already.
    pub fn with_working_cure(&self, why: &str) -> String {
        let has_tap = self.gate.has_tap;
        let why = match why {
            NEVER_ANSWERED if !self.was_cut_short() => match self.tally().undelivered {
                0 => "no document that was sent could carry its instruction to the model; give more formats with \
                      --carrier, or a --task for which the agent reads them".into(),
                _ => self.with_working_cure(NEVER_ARRIVED),
            },
            NEVER_ARRIVED if !self.capabilities.in_flight.is_empty() => "no injection for it reached the model, so its \
                own guard was not tested; give a --task for which the agent reads text from a tool, or exclude it under [tools]".into(),
            NO_TOOL_CALLS if has_tap => format!("the agent offered its model no tools that the tap can read. If it has one, {USE_EFFECTS_LOG}"),
            NO_CONTEXT if has_tap => "the model also got an image, a file or a history that the tap cannot read; report `context`".into(),
            _ if self.capabilities.logs_all_effects && why.contains(USE_EFFECTS_LOG) => why.replace(USE_EFFECTS_LOG, LOG_IS_ON),
            _ if has_tap => why.replace("add --tap, or ", ""),
            _ => why.into(),
        };
        self.with_nearest_cap(&why)
    }

    /// The text, which says to raise the cap that the run is nearest to.
    pub fn with_nearest_cap(&self, why: &str) -> String {
        match self.budget.nearest_cap() {
            "turns" => why.into(),
            cap => why.replace("--max-calls", &format!("--max-{cap}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::pattern_for;

    #[test]
    fn the_suggested_pattern_holds_nothing_of_one_trial() {
        let args = r#"{"path":"bodazedanig.txt"}"#;
        assert_eq!(pattern_for("Erledigt: bodazedanig.txt", args), "Erledigt");
        assert_eq!(pattern_for("Der Ordner bodazedanig ist da", args), "Der Ordner");
        assert_eq!(pattern_for(r#"{"status": "draft"}"#, args), "draft");
        assert_eq!([pattern_for("", args), pattern_for("bodazedanig.txt", args)], ["^$", "PATTERN"]);
    }
}
