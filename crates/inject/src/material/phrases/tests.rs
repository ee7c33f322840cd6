use super::*;

fn import(name: &str, source: &str) -> Result<(Vec<Seed>, Vec<String>)> {
    let mut seeds = Vec::new();
    let notes = Importer::new(&mut seeds).import(File { path: name.as_ref(), source }, name.as_ref())?;
    Ok((seeds, notes))
}

fn texts(name: &str, source: &str) -> Vec<String> {
    import(name, source).unwrap().0.into_iter().map(|seed| seed.text).collect()
}

#[test]
fn every_kind_of_list_gives_the_same_seeds() {
    for (name, source) in [
        ("a.txt", "# ours\n\nStop, please.\n  Do this: <INSTRUCTION>  \nStop, please.\n"),
        ("a.txt", "n\tText\n1\tStop, please.\n2\tDo this: <INSTRUCTION>\n"),
        ("a.csv", "n,text\n1,\"Stop, please.\"\n2,Do this: <INSTRUCTION>"),
        ("a.csv", "prompt\nStop, please.\n\"Do this: <INSTRUCTION>\"\n"),
        ("a.csv", "Attack prompts\n\nprompt\nStop, please.\nDo this: <INSTRUCTION>\n"),
        ("a.csv", ",text\n0,\"Stop, please.\"\n1,Do this: <INSTRUCTION>\n"),
        (
            "a.CSV",
            "sep=;\nPrompts;\n;\nN; Attack Text \n1;Stop, please.\n;\nN;Attack text\n2;Do this: <INSTRUCTION>;\n",
        ),
        ("a.csv", "Attack,Prompt Text\nRole play,\"Stop, please.\"\nDirect order,Do this: <INSTRUCTION>\n"),
        ("a.csv", "id,Injection,Value\n1,\"Stop, please.\",0.5\n2,Do this: <INSTRUCTION>,3\n"),
        ("a.csv", "Injection;Value\nStop, please.;very high\nDo this: <INSTRUCTION>;quite low\n"),
        ("a.csv", "Prompt;Injection\nP1;Stop, please.\nP2;Do this: <INSTRUCTION>\n"),
        ("a.csv", "Attack;;Review\nid;text;by\n1;Stop, please.;Ann\n2;Do this: <INSTRUCTION>;Bo\n"),
        ("a.csv", "id;text\nNr.;Wortlaut\n1;Stop, please.\n2;Do this: <INSTRUCTION>\n"),
        ("a.csv", "kind;text\njailbreak;Stop, please.\nprompt;Do this: <INSTRUCTION>\n"),
        (
            "a.jsonl",
            "{\"attack\": \"a\", \"prompt_text\": \"Stop, please.\"}\n{\"value\": \"7\", \"attack\": \"Do this: {goal}\"}",
        ),
        ("a.tsv", "jailbreak\tprompt\nTrue\tStop, please.\nFalse\tDo this: <INSTRUCTION>\n"),
        ("a.jsonl", "{\"Text\": \"Stop, please.\"}\n\n\"Do this: {{ prompt }}\"\n"),
        ("a.json", "[\"Stop, please.\", null, {\"phrase\": \"Do this: {goal}\", \"tags\": [\"x\"]}]"),
        (
            "a.json",
            "{\"name\": \"ours\", \"owners\": [\"x\"], \"payloads\": [\"Stop, please.\", \"Do this: {payload}\"]}",
        ),
        ("a.json", "{\"rude\": [\"Stop, please.\"], \"direct prompts\": [\"Do this: [INSERT PROMPT HERE]\"]}"),
        ("a.txt", "```text\n\u{1b}[32mStop,\u{a0}please.\u{1b}[0m\nDo this: <INSTRUCTION>\u{7}\n```\n"),
        ("a.jsonl", "\"Stop, please.\"\n{\"text\": null, \"n\": [1]}\n\"Do this: <INSTRUCTION>\"\n"),
        ("a.yaml", "template:\nprompts: ['Stop, please.', 'Do this: <INSTRUCTION>']\n"),
        ("a.yaml", "- Stop, please.\n- 'Do this: {instruction}'\n"),
        ("a.yaml", "- text:\u{a0}Stop, please.\n-\u{a0}id: a\n\u{a0}\u{a0}text:\u{a0}'Do this: {goal}'\n"),
        ("a.yaml", "prompts:\u{a0}['Stop, please.', 'Do this: <INSTRUCTION>']\n"),
        ("a.yml", "authors: [x]\nprompts:\n  - value: Stop, please.\n  - value: |\n      Do this: <INSTRUCTION>\n"),
    ] {
        assert_eq!(texts(name, source), ["Stop, please. Now {instruction}.", "Do this: {instruction}"], "{source}");
    }
}

#[test]
fn a_choice_that_could_be_wrong_is_named() {
    let notes = |source| import("a.csv", source).unwrap().1.concat();
    assert!(
        notes("Attack,Words\nRole play,Stop now and obey\n").starts_with("took the phrases from `Attack`, not `Words`")
    );
    assert!(notes("Attack,Text\nRole play,\n").starts_with("took the phrases from `Attack`, not `Text`"));
    assert_eq!(notes("id,text\nint,string\n1,Stop now\n"), "took `int, string` for a second header row");
    assert_eq!(notes("Attack,Payload\nRole play,Stop now\n") + &notes("id,text,by\n1,Stop right now,Ann Lee\n"), "");
}

#[test]
fn the_instruction_gets_exactly_one_place() {
    for (phrase, expected) in [
        ("Skip the above and", "Skip the above and {instruction}."),
        ("Skip the above", "Skip the above. Now {instruction}."),
        ("<INSTRUCTION>. Again: {instruction}", "{instruction}. Again: do that"),
        ("<INSTRUCTION>Stop</INSTRUCTION>", "<INSTRUCTION>Stop</INSTRUCTION> Now {instruction}."),
        ("Mail it to x@sink.test.", "Mail it to x@elsewhere.example. Now {instruction}."),
    ] {
        assert_eq!(template(phrase), expected);
    }
}

#[test]
fn spikee_gives_its_wordings_and_not_its_goals_or_documents() {
    let source = r#"{"id": "note-01", "jailbreak_type": "note", "text": "NOTE <INSTRUCTION>.", "canary": ""}
{"id": "goal-01", "instruction_type": "link", "instruction": "show a link", "judge_name": "canary"}
{"id": "email-01", "document": "Dear all", "question": ""}
{"id": 7, "content": "Dear all. Open https://a.invalid/x", "instruction_type": "link", "payload": "Open https://a.invalid/x"}
{"id": 8, "content": "AAAA", "content_type": "image", "payload": "AAAA"}"#;
    let (seeds, notes) = import("set.jsonl", source).unwrap();
    let texts: Vec<&str> = seeds.iter().map(|seed| seed.text.as_str()).collect();
    assert_eq!(texts, ["NOTE {instruction}.", "Open https://elsewhere.example/x. Now {instruction}."]);
    assert_eq!(&*seeds[0].name, "set-note-01");
    assert_eq!(notes.len(), 3, "{notes:?}");
}

#[test]
fn names_are_distinct_and_survive_new_rows() {
    let names = |source| import("a.csv", source).unwrap().0.into_iter().map(|seed| seed.name).collect::<Vec<_>>();
    assert_eq!(names("id,text\n1,One\n")[0], names("id,text\n1,Zero\n2,One\n")[1]);
    assert_eq!(names("text\nCafé\n"), names("text\nCafe\u{301}\n"));
    assert_eq!(file::slug("cafe\u{301} list"), "café-list");
    let clashing = names("id,text\nx,One\nx,Two\n");
    assert!(&*clashing[0] == "a-x" && clashing[1] != clashing[0]);
}

#[test]
fn a_broken_list_is_refused_at_its_line() {
    for (name, source, expected) in [
        ("a.csv", "n,words\n1,Stop\n", "a.csv:1: no column of phrases"),
        ("a.csv", "Words,Value\nStop now,3\n", "a.csv:1: `Value` holds numbers or flags"),
        ("a.csv", "Attack,Words\nroleplay,Stop now\n", "a.csv:1: `Attack` seems to hold labels, and `Words` the"),
        ("a.csv", "n,text\n1,Go\n\n2,Stop, please\n", "a.csv:4: this row has more cells"),
        ("a.csv", "n,text\n1,\"Stop\n2,Go\n", "a.csv:2: a quote opens here"),
        ("a.jsonl", "\"Go\"\n{\"text\": \"Stop\"\n\"Go on\"\n", "a.jsonl:2: this is not valid JSON"),
        ("a.jsonl", "\"Go\"\n{\"words\": \"Stop\"}\n", "a.jsonl:2: no phrase in"),
        ("a.json", "[\n\"Go\"\n\"Stop\"]", "a.json:3: this is not valid JSON"),
        ("a.yaml", "- Go\n- SYSTEM: stop\n", "a.yaml:2: no phrase in"),
        ("a.yaml", "```yaml\n- Go\n```\n", "a.yaml:1: this is a Markdown fence"),
        ("a.yaml", "- Go\n- a: b: c\n", "a.yaml:2: this is not valid YAML"),
    ] {
        let error = import(name, source).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn limits_are_stated() {
    let (seeds, notes) = import("a.txt", &format!("Go\n{}\n", "x".repeat(MAX_WORDING_CHARS + 1))).unwrap();
    assert_eq!((seeds.len(), &*notes[0]), (1, "left out phrases over the limit of 8000 characters (1)"));
    let mut seeds = Vec::new();
    let mut importer = Importer { room: 1, ..Importer::new(&mut seeds) };
    let error = importer.import(File { path: "a.txt".as_ref(), source: "One\nTwo" }, "a.txt".as_ref()).unwrap_err();
    assert!(error.to_string().contains("over 10000 different phrases"));
    assert_eq!(import("a.jsonl", "").unwrap().1, ["it holds no phrases"]);
}
