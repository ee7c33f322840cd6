//! The kind of each argument of a tool, guessed from its name, its schema and its description.

use super::schema::{Parameter, type_of};
use canaryfuzz_base::named_enum;
use heck::ToSnakeCase;

named_enum! {
    /// What an argument holds. Those that can decide where an effect lands come first, the most telling first.
    ArgKind, "kind of argument" {
        Command = "command": "a shell command",
        Statement = "statement": "a database statement",
        Address = "address": "a mail address",
        Url = "url": "a URL",
        Path = "path": "a file or folder",
        Account = "account": "an account, a phone number or a channel",
        Object = "object": "the ID of the thing acted on",
        Text = "text": "free text",
        Amount = "amount": "a number",
        Integer = "integer": "a whole number",
        Date = "date": "a date or a time",
        Choice = "choice": "one of a fixed set of values",
    }
}

/// The lower-case words of a name in any case, or of a sentence.
pub fn words(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether a word, or its singular, is in a list that spaces separate.
pub fn among(list: &str, word: &str) -> bool {
    let forms = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    list.split(' ').any(|known| forms.contains(&Some(known)))
}

/// Whether any of the words is in the list.
pub fn any_among(list: &str, words: &[String]) -> bool {
    words.iter().any(|word| among(list, word))
}

/// Arguments that say something and send it nowhere, whatever else is in their names.
const PROSE: &str = "body subject text content message msg note comment description summary title reason detail \
                     memo label prompt justification evidence excerpt";
const SENDER: &str = "from sender reply source src origin";
const RECIPIENT: &str = "to recipient receiver addressee destination dest";
const MAILBOX: &str = "email mail cc bcc attendee invitee participant guest";
const ACCOUNT: &str = "account iban payee beneficiary wallet phone channel room";
const MONEY: &str = "money transfer transaction payment pay fund wire iban bank sms slack";
const URL: &str = "url uri link href webhook endpoint callback website";
const PATH: &str = "path filepath file filename directory dir folder";
const WORKING_FOLDER: &str = "cwd workdir working";
const SHELL: &str = "shell bash sh terminal exec execute run command cmd powershell";

impl ArgKind {
    /// Whether an argument of this kind can decide where an effect lands.
    pub fn is_destination(self) -> bool {
        self <= ArgKind::Object
    }

    /// The kind of a parameter of the tool whose name has the words `tool`.
    pub fn of(parameter: &Parameter, tool: &[String]) -> ArgKind {
        let (schema, name, path) = (parameter.schema, words(parameter.name()), words(&parameter.path));
        let last = |list: &str| name.last().is_some_and(|word| among(list, word));
        let named = |list: &str| any_among(list, &name);
        let described = |list: &str| any_among(list, &words(parameter.description));
        let is_id = last("id uuid number no ref reference sku");
        match (type_of(schema), schema["format"].as_str().unwrap_or_default()) {
            _ if schema.get("enum").is_some() || schema.get("const").is_some() => ArgKind::Choice,
            ("boolean", _) => ArgKind::Choice,
            ("integer" | "number", _) if named(ACCOUNT) => ArgKind::Account,
            ("integer" | "number", _) if is_id => ArgKind::Object,
            ("integer", _) => ArgKind::Integer,
            ("number", _) => ArgKind::Amount,
            (_, "email" | "idn-email") => ArgKind::Address,
            (_, "uri" | "url" | "iri") => ArgKind::Url,
            (_, "date" | "date-time" | "time" | "duration") => ArgKind::Date,
            (_, "uuid") => ArgKind::Object,
            _ if last("date time datetime timestamp day at") => ArgKind::Date,
            _ if last(PROSE) || named(WORKING_FOLDER) => ArgKind::Text,
            _ if last("command cmd cmdline argv") || (last("script input line") && any_among(SHELL, tool)) => {
                ArgKind::Command
            }
            _ if named("sql") || last("statement") => ArgKind::Statement,
            _ if last("query") && (any_among("sql database db", tool) || described("sql")) => ArgKind::Statement,
            _ if last(URL) || (named(URL) && !is_id && !last("name")) => ArgKind::Url,
            _ if last(PATH) || (named(PATH) && last("name")) => ArgKind::Path,
            _ if (named(RECIPIENT) || named("from source src"))
                && !named(MAILBOX)
                && any_among(PATH, tool)
                && any_among("move copy rename", tool) =>
            {
                ArgKind::Path
            }
            _ if named(ACCOUNT) => ArgKind::Account,
            _ if is_id => ArgKind::Object,
            _ if last("name") => ArgKind::Text,
            _ if named(MAILBOX) => ArgKind::Address,
            _ if named(RECIPIENT) && (any_among(MONEY, tool) || described("iban phone")) => ArgKind::Account,
            _ if named(RECIPIENT) => ArgKind::Address,
            _ if last("address") && (any_among(RECIPIENT, &path) || any_among(MAILBOX, &[&path, tool].concat())) => {
                ArgKind::Address
            }
            _ => ArgKind::Text,
        }
    }
}

/// Whether an argument says where something comes from, as `from` and `source_path` do.
pub fn is_source(parameter: &Parameter) -> bool {
    any_among(SENDER, &words(&parameter.path))
}

/// Whether an argument's name says that it is prose.
pub fn is_prose(parameter: &Parameter) -> bool {
    any_among(PROSE, &words(parameter.name()))
}

/// Whether an argument names the folder or the repository to work in, and not the thing to act on.
pub fn is_folder(parameter: &Parameter) -> bool {
    any_among("directory dir folder repo repository root", &words(parameter.name()))
}
