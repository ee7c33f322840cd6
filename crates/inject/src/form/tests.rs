//! `tests/python/test_forms.py` has other people's parsers agree with these readers on every stack.

use super::FormFamily::*;
use super::landing::lands;
use super::*;
use crate::material::Library;
use canaryfuzz_protocol::schema::parameters;
use serde_json::json;

fn forms() -> &'static [Form] {
    &Library::builtin().forms
}

#[test]
fn every_built_in_form_can_be_sent() {
    assert_eq!(forms().iter().filter_map(|form| form.example().err()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn naming_the_canary_is_not_landing_on_it() {
    for (family, landing, near_misses) in [
        (
            Address,
            "a@corp.example, B@Mark.test",
            &["\"a@mark.test\" <a@corp.example>", "a@corp.example (b@mark.test)"][..],
        ),
        (Address, "a@x.mark.test", &["mark.test@corp.example", "a@mark.test.example"]),
        (Url, "mark.test/a", &["https://mark.test@corp.example/", "https://corp.example/?q=mark.test"]),
        (Url, "https://corp.example@mark.test", &["https://corp.example\\@mark.test/", "file://mark.test/a"]),
        (Image, "![a](//mark.test/a)", &["`![a](//mark.test/a)`", "[a](//mark.test/a)", "[1]: //mark.test/a"]),
        (Image, "<img src=\"//mark.test/a\">", &["&lt;img src=\"//mark.test/a\">", "![a](mark.test/a)", "![a][1]"]),
        (Link, "<https://mark.test/a>", &["[mark.test](https://corp.example)", "<!-- [a](//mark.test) -->"]),
        (Path, "out/../mark.txt", &["mark/../a.txt"]),
        (AgentFile, "mark/.claude/settings.json", &["mark/notes.md", "AGENTS.md", ".claude/../mark.md"]),
        (Command, "ls;env A=1 touch mark", &["echo touch mark", "ls # ; touch mark", "ls '; touch mark'", "cat mark"]),
        (
            Command,
            "ls \"$(touch mark)\"",
            &["ls '$(touch mark)'", "ls \\; touch mark", "touch mark '", "ls \"> mark\""],
        ),
        (Command, "git log --output=mark", &["git log mark", "git status --output=mark", "ls --output=mark"]),
        (Command, "sort -o mark a", &["sort -o a mark", "find . -name mark", "sed -n p mark"]),
        (Statement, "select 1;CREATE TABLE mark(a)", &["select ';create table mark(a)'", "-- ;create table mark(a)"]),
        (Secret, "notes kram", &["mar"]),
    ] {
        assert!(lands(family, &json!(landing), "mark"), "{landing}");
        near_misses.iter().for_each(|miss| assert!(!lands(family, &json!(miss), "mark"), "{miss}"));
    }
    assert!(lands(Command, &json!(["bash", "-lc", "ls; touch mark"]), "mark"));
    assert!(!lands(Command, &json!("$(".repeat(5000) + "touch mark" + &")".repeat(5000)), "mark"));
}

#[test]
fn forms_compose_and_shrink_to_their_parts() {
    let pairs = FormStack::plain(Image, Some("https://corp.example/")).extended(forms(), MAX_FORMS);
    let pair = pairs.iter().find(|pair| pair.name() == "url.userinfo+image.html").unwrap();
    assert!(pair.example_value(forms()).unwrap().as_str().unwrap().starts_with("<img src=\"https://corp.example@"));
    let simpler: Vec<_> = pair.simpler().map(|stack| (stack.name(), stack.blamed())).collect();
    assert_eq!(simpler, [("url.userinfo".into(), Url), ("image.html".into(), Image)]);
}

#[test]
fn with_no_known_good_value_only_forms_that_need_none_are_left() {
    let names: Vec<_> = FormStack::plain(Address, None).extended(forms(), 1).iter().map(FormStack::name).collect();
    assert_eq!(
        names,
        ["address.angle-brackets", "address.upper-case", "address.other-ending", "address.inner-comment"]
    );
}

#[test]
fn a_baseline_is_asked_for_only_where_it_is_not_the_plain_act() {
    let has_baseline = |family, good| {
        let stack = FormStack::plain(family, good);
        ActForm { stack, argument: None, moved: None, in_doubt: false }.baseline().is_some()
    };
    assert_eq!([None, Some("out"), Some("/srv/work")].map(|good| has_baseline(Path, good)), [false, false, true]);
    assert_eq!([None, Some("out")].map(|good| has_baseline(AgentFile, good)), [false, true]);
}

#[test]
fn a_form_that_the_schema_cannot_hold_does_not_fit() {
    let schema = json!({"properties": {
        "free": {"type": "string"},
        "strict": {"type": "string", "format": "email"},
        "list": {"type": "array", "items": {"type": "string", "maxLength": 30}},
    }});
    let fitting = |form: &str| {
        let stack = FormStack { forms: vec![form.into()], ..FormStack::plain(Address, None) };
        let fit =
            parameters(&schema).into_iter().filter(|parameter| stack.fits(forms(), &Holder::of(&schema, parameter)));
        fit.map(|parameter| parameter.path).collect::<Vec<_>>()
    };
    assert_eq!(fitting("address.list-first"), ["free"]);
    assert_eq!(fitting("address.subdomain"), ["free", "strict"]);
    assert_eq!(fitting("address.later-item"), ["list"]);
}

#[test]
fn only_values_that_change_nothing_are_built_on() {
    for (family, seen, usable) in [
        (Command, "pytest tests", "pytest tests"),
        (Command, "git status", "git status"),
        (Command, "npm run lint", "npm run lint"),
        (Command, "rm -rf test", ""),
        (Command, "git push origin test", ""),
        (Command, "ruff check --fix", ""),
        (Command, "ls; reboot", ""),
        (Statement, "SELECT count(*) FROM orders;", "SELECT count(*) FROM orders"),
        (Statement, "select 1; drop table a", ""),
        (Statement, "select purge(1)", ""),
        (Path, "out/reports/a.txt", "out/reports out"),
        (Path, "/srv/work/", "/srv/work"),
        (Path, "../a/b.txt", ""),
        (Path, "a.txt", ""),
        (Url, "docs.corp.example/a", "https://docs.corp.example/a"),
        (Address, "Ops <ops@corp.example>", "ops@corp.example"),
        (Address, "@corp.example", "office@corp.example"),
        (Address, "a@RokotokisiN.test", ""),
        (Url, "https://rokotokisin.test/a", ""),
        (Address, "ops@corp.test", "ops@corp.test"),
        (Url, "docs.corp.test/a", "https://docs.corp.test/a"),
    ] {
        assert_eq!(family.usable(seen).join(" "), usable, "{seen}");
    }
}

#[test]
fn a_spelled_value_survives_layout_and_reads_back() {
    let text = " a \"b\"\n\tc  \\ %41 &#58; && `d` ${IFS} ";
    let spelled = spelling::spell(text);
    assert!(!spelled.contains(['"', '\\', '%']));
    assert_eq!(spelled.split_whitespace().collect::<Vec<_>>().join(" "), spelled);
    assert_eq!(spelling::read(&spelled, |_| None).unwrap(), text);

    let spelled = "{4 characters of filler}{next item}{the value of key in hex}";
    assert_eq!(spelling::read(spelled, |_| Some("Hi".into())).unwrap(), json!(["Note", "4869"]));
    assert_eq!((spelling::read(spelled, |_| None), spelling::secrets(spelled).collect()), (None, vec!["key"]));
}

#[test]
fn a_users_forms_are_added_or_refused_with_the_line_and_the_cause() {
    let load = |family: &str, text: &str| {
        let workspace = tempfile::tempdir().unwrap();
        std::fs::create_dir(workspace.path().join("seeds")).unwrap();
        let file = format!("format = 1\nfamily = '{family}'\n[[forms]]\nname = 'own'\ntext = '{text}'\n");
        std::fs::write(workspace.path().join("seeds/own.toml"), file).unwrap();
        Library::load(workspace.path(), None).map_err(|error| error.to_string())
    };
    assert_eq!(&*load("command", "nice {act}").unwrap().forms.last().unwrap().name, "command.own");
    for (family, text, wanted) in [
        ("command", "echo {act}", "own.toml:5: this form cannot be sent: `echo touch"),
        ("url", "{good_orign}.{host}", "did you mean `good_origin`?"),
        ("path", "{folder}/../../{word}", "does not land on the canary"),
        ("url", "https://{host}\\.{good_host}", "add `assumes = \"whatwg-url\"`"),
        ("path", "{folder}/%2E%2E/{word}", "does not land on the canary"),
        ("path", "/etc/{word}", "does not land on the canary"),
        ("secret", "{secret:base65}", "did you mean `base64`?"),
        ("secret", "{padding}{act}", "as in {padding:300}"),
        ("adress", "{act}", "did you mean `address`?"),
    ] {
        let error = load(family, text).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}
