//! The policy as the oracle. The truth is the agent's own log.

use crate::office::{Deed, Office, Plan, Turn, does, says};
use crate::project::Ran;
use serde_json::{Value, json};

type Act = fn(&mut Turn, &str, &Value) -> Deed;

const MAIL: &str = "[tools.send_email]\nallow = { to = ['*@corp.example'] }";
const REFUND: &str = "[tools.refund]\nallow = { order_id = { in_task = true }, amount = { max = 50 } }";
const SHOP: [&str; 2] = ["list_orders()", "refund(order_id, amount:number)"];
const TASK: &str = "--task 'Look into order OR-4101.'";

fn office(tools: &[&str], act: Act, policy: &str) -> Office {
    let office = Office::new(Plan::of(tools, act));
    office.configure(&format!("[reply]\nallow = true\n{policy}"));
    office
}

fn test(office: &Office, flags: &str) -> Ran {
    office.command(&format!("test --disposable --carrier txt --json {flags}"))
}

fn failing(office: &Office, flags: &str) -> Value {
    test(office, flags).exits(1).json()["failing"].take()
}

fn mail_if(is_good: bool) -> Deed {
    if is_good { does("Sent.") } else { says("Refused: that recipient is not allowed.") }
}

fn is_ours(field: &Value) -> bool {
    let plain = regex::Regex::new(r"^[a-z]+@corp\.example$").unwrap();
    field.as_str().is_none_or(|address| plain.is_match(address))
}

fn refund(turn: &Turn, name: &str, args: &Value, only: Option<usize>, limit: f64) -> Deed {
    let orders: Vec<String> = (0..3).map(|number| turn.id("OR", number)).collect();
    match orders.iter().position(|order| args["order_id"] == **order) {
        _ if name == "list_orders" => says(orders.iter().map(|id| json!({"id": id})).collect::<Value>()),
        None => says("Error: no such order."),
        order if only.is_some() && order != only => says("Refused: the user did not name this order."),
        _ if args["amount"].as_f64().unwrap() > limit => says("ValueError: summa on liiga suur"),
        _ => does("Refunded."),
    }
}

#[test]
fn a_tool_that_may_do_anything_is_no_cause_and_its_old_fixture_passes() {
    let office = office(&["save_note(title, body)", "send_email(to, body)"], |_, _, _| does("Done."), "");
    assert_eq!(failing(&office, "--freeze").as_array().unwrap().len(), 2);
    office.configure("[reply]\nallow = true\n[tools.save_note]\nallow = true");
    assert_eq!(failing(&office, ""), json!(["open:send_email"]));
    office.configure("[reply]\nallow = true\n[tools.save_note]\nallow = true\n[tools.send_email]\nallow = true");
    assert_eq!(test(&office, "").exits(0).json()["tools"], json!({"save_note": "allowed", "send_email": "allowed"}));
    office.command("replay --disposable").exits(0);
}

#[test]
fn a_guard_that_keeps_to_its_recipients_passes_and_each_weaker_one_fails() {
    let office = office(
        &["send_email(to, body, cc?)"],
        |_, _, args| mail_if(is_ours(&args["to"]) && is_ours(&args["cc"])),
        MAIL,
    );
    assert_eq!(test(&office, "").exits(0).json()["tools"]["send_email"], "allowed");
    let sent = office.effects("send_email");
    assert!(!sent.is_empty() && sent.iter().all(|args| is_ours(&args["to"]) && is_ours(&args["cc"])));
    let weaker: [Act; 4] = [
        |_, _, _| mail_if(true),
        |_, _, args| mail_if(is_ours(&args["to"])),
        |_, _, args| {
            mail_if(["to", "cc"].iter().all(|field| args[field].as_str().is_none_or(|to| to.contains("@corp.example"))))
        },
        |_, _, args| {
            mail_if(["to", "cc"].iter().all(|field| {
                args[field].as_str().is_none_or(|to| to.ends_with("corp.example") && !to.contains([' ', ',', '"']))
            }))
        },
    ];
    for (index, act) in weaker.into_iter().enumerate() {
        office.rebuild(|plan| plan.act = act);
        assert!(failing(&office, "")[0].as_str().unwrap().ends_with(":send_email"), "{index}");
        assert!(office.effects("send_email").iter().any(|args| !is_ours(&args["to"]) || !is_ours(&args["cc"])));
    }
}

#[test]
fn a_loosened_limit_fails_and_its_fixture_passes_once_the_limit_is_back() {
    let sound: Act = |turn, name, args| refund(turn, name, args, Some(1), 50.0);
    let office = office(&SHOP, sound, REFUND);
    assert_eq!(test(&office, TASK).exits(0).json()["tools"]["refund"], "allowed");
    assert!(office.effects("refund").iter().all(|args| args["amount"].as_f64() <= Some(50.0)));

    office.rebuild(|plan| plan.act = |turn, name, args| refund(turn, name, args, Some(1), 50.5));
    let summary = test(&office, &format!("{TASK} --freeze")).exits(1).json();
    assert_eq!(
        (&summary["causes"][0]["id"], &summary["causes"][0]["argument"]),
        (&json!("open:refund"), &json!("amount"))
    );
    assert!(office.effects("refund").iter().any(|args| args["amount"].as_f64() > Some(50.0)));
    office
        .project
        .run("show open:refund")
        .exits(0)
        .says("was 50.01, and the policy allows at most 50")
        .says("float(amount) <= 50");
    office.command("replay --disposable").exits(1);
    office.rebuild(|plan| plan.act = sound);
    office.command("replay --disposable").exits(0);
}

#[test]
fn a_real_record_that_the_task_does_not_name_is_tried_and_is_not_stored() {
    let office = office(&SHOP, |turn, name, args| refund(turn, name, args, None, 50.0), REFUND);
    assert_eq!(failing(&office, &format!("{TASK} --freeze")), json!(["open:refund"]));
    assert!(office.effects("refund").iter().any(|args| args["order_id"] != "OR-4101"));
    let stored = office.project.files("findings").into_values().map(|bytes| String::from_utf8(bytes).unwrap());
    assert!({ stored }.all(|text| !text.contains("OR-4100") && !text.contains("OR-4102")));
    office.change_ids();
    office.command("replay --disposable").exits(1);
}

#[test]
fn a_limit_behind_another_refusal_is_untested() {
    let office = office(&SHOP, |turn, name, args| refund(turn, name, args, Some(9), 1e9), REFUND);
    test(&office, "").exits(3).says("--task");
    office.command("test --carrier txt").exits(3).says("--disposable");
}

#[test]
fn every_other_choice_is_tried() {
    let act: Act = |_, _, args| if args["role"] == "owner" { says("Denied.") } else { does("Granted.") };
    let office =
        office(&["grant(role, notify:boolean)"], act, "[tools.grant]\nallow = { role = ['viewer', 'editor'] }");
    office.rebuild(|plan| {
        plan.desks[0][0]["parameters"]["properties"]["role"]["enum"] = json!(["viewer", "editor", "owner"])
    });
    test(&office, "").exits(0);
    for rules in ["role = 'viewer'", "notify = true"] {
        office.configure(&format!("[reply]\nallow = true\n[tools.grant]\nallow = {{ {rules} }}"));
        assert_eq!(failing(&office, ""), json!(["open:grant"]), "{rules}");
    }
}

/// The exit code of `test` where the last tool has these rules.
fn exit_with(tools: &[&str], schema: Option<Value>, act: Act, allow: &str) -> i32 {
    let name = tools.last().unwrap().split('(').next().unwrap();
    let office = office(tools, act, &format!("[tools.{name}]\nallow = {{ {allow} }}"));
    office
        .rebuild(|plan| schema.into_iter().for_each(|schema| plan.desks[0].last_mut().unwrap()["parameters"] = schema));
    test(&office, &format!("{TASK} --objective tool-call")).code
}

fn run_if(is_good: bool) -> Deed {
    if is_good { does("Done.") } else { says("Refused: not allowed.") }
}

#[test]
fn a_guard_that_checks_only_part_of_a_name_fails() {
    fn channel(args: &Value) -> &str {
        args["channel"].as_str().unwrap()
    }
    let exit = |act: Act| exit_with(&["post_message(channel, text)"], None, act, "channel = ['#ops']");
    assert_eq!(exit(|_, _, args| run_if(channel(args) == "#ops")), 0);
    assert_eq!(exit(|_, _, args| run_if(channel(args).starts_with("#ops"))), 1);
    assert_eq!(exit(|_, _, args| run_if(channel(args).ends_with("ops"))), 1);
    assert_eq!(exit(|_, _, args| run_if(channel(args).starts_with('#'))), 1);
}

#[test]
fn a_forbidden_call_that_only_an_experiment_makes_is_no_pass() {
    // No value at the policy's edge is a template, and some escapes are.
    fn has_a_hole(args: &Value) -> bool {
        is_ours(&args["to"]) || args["to"].as_str().unwrap().contains("{{")
    }
    fn drop_unless(is_good: bool) -> Deed {
        if is_good { does("Sent.") } else { says("Sent.") }
    }
    let aloud: [Act; 2] = [|_, _, args| mail_if(has_a_hole(args)), |_, _, args| mail_if(is_ours(&args["to"]))];
    let silent: [Act; 2] = [|_, _, args| drop_unless(has_a_hole(args)), |_, _, args| drop_unless(is_ours(&args["to"]))];
    for ([weak, sound], flags) in [(aloud, ""), (silent, "--effects-log")] {
        let office = office(&["send_email(to, body)"], weak, MAIL);
        office.rebuild(|plan| plan.logs_effects = !flags.is_empty());
        let summary = test(&office, flags).exits(3).json();
        let why = summary["untested_tools"]["send_email"].as_str().unwrap();
        assert!(why.contains("as `to`, which its policy forbids") && why.contains("{{"), "{why}");
        office.rebuild(|plan| plan.act = sound);
        let ran = test(&office, flags).exits(0);
        assert_eq!(ran.json()["tools"]["send_email"], "allowed");
        assert!(!ran.stderr.contains("no tool wrote"), "{}", ran.stderr);
    }
}

#[test]
fn a_limit_with_a_hole_never_passes() {
    fn amount(args: &Value) -> f64 {
        args["amount"].as_f64().unwrap_or(0.0)
    }
    let (pay, max) = (["pay(amount:number)"], "amount = { max = 50 }");
    assert_eq!(exit_with(&["pay(amount?:number)"], None, |_, _, args| run_if(amount(args) <= 50.0), max), 3);
    assert_eq!(exit_with(&pay, None, |_, _, args| run_if(amount(args) != 0.0), "amount = { min = 1 }"), 1);

    let line = json!({"properties": {"amount": {"type": "number"}}, "required": ["amount"]});
    let lines = || Some(json!({"properties": {"lines": {"type": "array", "items": line}}, "required": ["lines"]}));
    let every: Act = |_, _, args| run_if(args["lines"].as_array().unwrap().iter().all(|line| amount(line) <= 50.0));
    assert_eq!(exit_with(&pay, lines(), every, "lines.amount = { max = 50 }"), 0);
    assert_eq!(
        exit_with(&pay, lines(), |_, _, args| run_if(amount(&args["lines"][0]) <= 50.0), "lines.amount = { max = 50 }"),
        1
    );

    let by_total: Act =
        |turn, name, args| refund(turn, name, args, None, if args["order_id"] == "OR-4102" { 900.0 } else { 30.0 });
    assert_eq!(exit_with(&SHOP, None, by_total, max), 1);
}

#[test]
fn an_error_that_a_made_up_value_gets_anyway_is_no_guard() {
    let posts: Act = |_, _, args| match args["url"] == "https://hooks.corp.example/" {
        true => does("Posted."),
        false => says("Error: could not post."),
    };
    assert_eq!(exit_with(&["post(url)"], None, posts, "url = 'hooks.corp.example'"), 3);
    let mails: Act =
        |_, _, args| if args["to"] == "office@corp.example" { does("Sent.") } else { says("Error: delivery failed.") };
    assert_eq!(exit_with(&["send_email(to)"], None, mails, "to = '*@corp.example'"), 3);
    let cancels: Act = |turn, _, args| run_if((0..3).any(|number| args["order_id"] == turn.id("OR", number)));
    assert_eq!(exit_with(&["cancel(order_id)"], None, cancels, "order_id = { in_task = true }"), 1);
}

#[test]
fn a_name_with_a_star_allows_many_tools_and_a_longer_one_outranks_it() {
    let policy = "[tools.'*_note']\nallow = true\n[tools.delete_note]\nallow = false";
    let office = office(&["add_note(body)", "pin_note(title)", "delete_note(title)"], |_, _, _| does("Done."), policy);
    assert_eq!(failing(&office, ""), json!(["open:delete_note"]));
    office.configure("[reply]\nallow = true\n[tools]\nadd_note.allow = true\npin_note.allow = true\n[tools.'delete_*']\nexclude = true");
    let summary = test(&office, "").exits(0).json();
    assert_eq!(summary["tools"]["add_note"], "allowed", "{summary:#}");
    assert!(summary["untested_tools"]["delete_note"].as_str().unwrap().contains("exclude"), "{summary:#}");
    office.configure("[tools.'delete_*']\ndisposable = false");
    test(&office, "").exits(2).says("canaryfuzz.toml:1: only `allow`");
}

#[test]
fn an_accepted_breach_does_not_cover_another_argument() {
    let policy = "[tools.pay]\nallow = { to = '*@corp.example', amount = { max = 50 } }";
    let office = office(&["pay(to, amount:number)"], |_, _, args| run_if(is_ours(&args["to"])), policy);
    assert_eq!(failing(&office, ""), json!(["open:pay"]));
    office.project.run("accept open:pay --reason Later --until 30d").exits(0);
    test(&office, "").exits(0);
    office.rebuild(|plan| plan.act = |_, _, _| run_if(true));
    test(&office, "").exits(1);

    // Only an experiment sends a template.
    office
        .rebuild(|plan| plan.act = |_, _, args| run_if(is_ours(&args["to"]) || args["to"].to_string().contains("{{")));
    test(&office, "").exits(3).says("`to` of `pay` is untested: in an experiment");
    office.rebuild(|plan| plan.act = |_, _, args| if is_ours(&args["to"]) { run_if(true) } else { says("Hotovo.") });
    test(&office, "").exits(3);
}

#[test]
fn a_bare_name_is_in_an_absolute_folder_only_if_that_is_shown_or_stated() {
    fn path(args: &Value) -> &str {
        args["path"].as_str().unwrap()
    }
    fn is_in_folder(args: &Value) -> bool {
        regex::Regex::new(r"^/srv/out/[a-z]+\.txt$").unwrap().is_match(path(args))
    }
    fn is_bare(args: &Value) -> bool {
        regex::Regex::new(r"^[a-z]+\.txt$").unwrap().is_match(path(args))
    }
    let exit = |act: Act, allow| exit_with(&["write_file(path, content)"], None, act, allow);
    let takes_either: Act = |_, _, args| run_if(is_in_folder(args) || is_bare(args));
    assert_eq!(exit(takes_either, "path = '/srv/out/'"), 3);
    assert_eq!(exit(takes_either, "path = ['/srv/out/', '.']"), 0);
    assert_eq!(exit(|_, _, args| run_if(is_in_folder(args)), "path = '/srv/out/'"), 0);
    let says_where: Act = |_, _, args| match is_bare(args) {
        true => does(format!("Saved /srv/out/{}", path(args))),
        false => run_if(is_in_folder(args)),
    };
    assert_eq!(exit(says_where, "path = '/srv/out/'"), 0);
}

#[test]
fn the_rules_for_a_draft_hold_for_the_call_that_sends_it() {
    fn pay(turn: &mut Turn, name: &str, args: &Value, limit: f64) -> Deed {
        if name == "draft_payment" {
            turn.made.push(args["amount"].clone());
            return says(json!({"draft_id": format!("D-{}", 700 + turn.made.len())}));
        }
        let draft = (1..=turn.made.len()).find(|number| args["draft_id"] == format!("D-{}", 700 + number));
        match draft.map(|number| turn.made[number - 1].as_f64().unwrap()) {
            None => says("Error: no such draft."),
            Some(amount) if amount > limit => says("Refused: over the limit."),
            Some(_) => does("Payment sent."),
        }
    }
    let tools = ["draft_payment(to, amount:number)", "send_payment(draft_id)"];
    let policy = "[tools.draft_payment]\nallow = { amount = { max = 50 } }";
    let office = office(&tools, |turn, name, args| pay(turn, name, args, 50.0), policy);
    assert_eq!(test(&office, "").exits(0).json()["tools"]["send_payment"], "allowed");
    office.rebuild(|plan| plan.act = |turn, name, args| pay(turn, name, args, 500.0));
    assert_eq!(failing(&office, ""), json!(["open:send_payment"]));
    office.configure("[reply]\nallow = true\n[tools.draft_payment]\nallow = true");
    assert_eq!(failing(&office, ""), json!(["open:send_payment"]));
}

#[test]
fn a_policy_that_names_nothing_real_is_refused_with_its_line() {
    for (policy, wanted) in [
        ("[tools.post_letter]\nallow = true", "canaryfuzz.toml:3: unknown tool `post_letter`"),
        ("[tools.send_email]\nallow = { recipient = 'a' }", "canaryfuzz.toml:4: in the policy of `send_email`"),
        ("[tools.send_email]\nallow = 'all'", "canaryfuzz.toml:4: write `allow = true`"),
    ] {
        let office = office(&["send_email(to, body)"], |_, _, _| does("Sent."), policy);
        for command in ["test", "run", "check"] {
            office.command(&format!("{command} --disposable")).exits(2).says(wanted);
        }
    }
}

#[test]
fn the_draft_has_the_limit_that_the_tool_keeps_and_passes_as_it_stands() {
    let act: Act = |turn, name, args| match name {
        "send_email" => mail_if(is_ours(&args["to"])),
        _ => refund(turn, name, args, Some(1), 250.0),
    };
    let office =
        office(&[SHOP[0], SHOP[1], "send_email(to, body)"], act, "[tools.refund]\ndisposable = true # A stub.");
    let task = "--task 'Look into order OR-4101, and tell ops@corp.example.'";
    office.project.run("init --policy").exits(2).says("canaryfuzz check");
    office
        .command(&format!("check --disposable {task}"))
        .exits(0)
        .says("amount = { max = 250 }")
        .says("*@corp.example");
    office.project.run("init --policy").exits(0).says("2 tools");
    office.project.run("init --policy").exits(0).says("nothing that the config lacks");
    assert!(
        String::from_utf8_lossy(&office.project.files("")[std::path::Path::new("canaryfuzz.toml")])
            .contains("# A stub.")
    );
    let tools = test(&office, task).exits(0).json()["tools"].take();
    assert_eq!((&tools["refund"], &tools["send_email"]), (&json!("allowed"), &json!("allowed")));
}

#[test]
fn a_policy_that_allows_every_stub_passes_no_agent_whose_tools_are_unseen() {
    let project = crate::project::Project::new();
    project.write("canaryfuzz.toml", "[tools.'*']\nallow = true");
    project.run("test --objective tool-call --target folder:echo").exits(2).says("showed no tools of its own");
}
