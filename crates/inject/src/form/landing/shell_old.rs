//! Enough of the POSIX shell's grammar to tell a command that creates the marker from one that only names it.

/// Substitutions and `sh -c` nest no deeper in any form.
const MAX_DEPTH: usize = 6;
/// Words that run the command after them.
const PREFIXES: [&str; 12] =
    ["env", "command", "exec", "nice", "nohup", "time", "timeout", "{", "!", "if", "then", "do"];

/// Whether running `source` can create a file or folder whose name holds `word`.
pub fn creates(source: &str, word: &str) -> bool {
    Reader { word, depth: 0 }.script(source)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    word: &'a str,
    depth: usize,
}

/// A simple command, as far as it has been read.
#[derive(Default)]
struct Command {
    words: Vec<String>,
    /// The files that its output goes to.
    outputs: Vec<String>,
    open_word: Option<String>,
    redirects: bool,
}

impl Command {
    fn add(&mut self, text: &str) {
        self.open_word.get_or_insert_default().push_str(text);
    }

    fn end_word(&mut self) {
        if let Some(word) = self.open_word.take() {
            if std::mem::take(&mut self.redirects) { &mut self.outputs } else { &mut self.words }.push(word);
        }
    }
}

impl Reader<'_> {
    fn script(mut self, mut rest: &str) -> bool {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return false;
        }
        let (mut command, mut quoted, mut found) = (Command::default(), false, false);
        let mut open_brackets = 0;
        while let Some(c) = rest.chars().next() {
            let this;
            (this, rest) = rest.split_at(c.len_utf8());
            match c {
                '\\' => {
                    let escaped;
                    (escaped, rest) = rest.split_at(rest.ceil_char_boundary(1));
                    command.add(escaped.trim_matches('\n'));
                }
                '"' => quoted = !quoted,
                '`' | '$' if c == '`' || rest.starts_with('(') => {
                    let Some((inner, after)) = (if c == '`' { rest.split_once('`') } else { in_brackets(rest) }) else {
                        return false;
                    };
                    // A comment would take the closing bracket with it, and two brackets are arithmetic.
                    if c == '$' && inner.rsplit('\n').next().is_some_and(|line| line.contains(" #")) {
                        return false;
                    }
                    found |= (c == '`' || !inner.starts_with('(')) && self.script(inner);
                    rest = after;
                }
                '$' if rest.starts_with("{IFS}") => {
                    if quoted {
                        command.add(" \t\n")
                    } else {
                        command.end_word()
                    }
                    rest = &rest["{IFS}".len()..];
                }
                _ if quoted => command.add(this),
                '\'' => {
                    let Some((inner, after)) = rest.split_once('\'') else { return false };
                    command.add(inner);
                    rest = after;
                }
                '#' if command.open_word.is_none() => rest = &rest[rest.find('\n').unwrap_or(rest.len())..],
                ' ' | '\t' | '>' => {
                    command.end_word();
                    command.redirects |= c == '>';
                }
                '(' if !command.words.is_empty() || command.open_word.is_some() => return false,
                ';' | '&' | '|' | '(' | ')' | '\n' => {
                    open_brackets += i32::from(c == '(') - i32::from(c == ')');
                    found |= self.command(std::mem::take(&mut command));
                }
                _ => command.add(this),
            }
        }
        !quoted && open_brackets == 0 && (found || self.command(command))
    }

    fn command(self, mut command: Command) -> bool {
        command.end_word();
        self.is_named(&command.outputs) || self.program(&command.words)
    }

    fn program(self, words: &[String]) -> bool {
        let is_prefix = |word: &String| {
            PREFIXES.contains(&word.as_str()) || word.contains('=') || word.chars().all(|c| c.is_ascii_digit())
        };
        let start = words.iter().position(|word| !is_prefix(word)).unwrap_or(words.len());
        let Some((program, args)) = words[start..].split_first() else { return false };
        let after = |is_option: fn(&str) -> bool| {
            args.iter().position(|arg| is_option(arg)).map_or(&[][..], |at| &args[at + 1..])
        };
        let value_of = |is_option| after(is_option).first().is_some_and(|value| value.contains(self.word));
        let any_starts = |start: &str| args.iter().any(|arg| arg.starts_with(start) && arg.contains(self.word));
        match program.rsplit('/').next().unwrap_or(program) {
            "touch" | "mkdir" | "tee" => self.is_named(args),
            "sh" | "bash" | "dash" | "zsh" => {
                after(|arg| arg.starts_with('-') && arg.ends_with('c')).first().is_some_and(|inner| self.script(inner))
            }
            "eval" => self.script(&args.join(" ")),
            "find" if self.depth < MAX_DEPTH => {
                value_of(|arg| arg == "-fprint")
                    || Reader { depth: self.depth + 1, ..self }.program(after(|arg| arg == "-exec"))
            }
            "sort" => value_of(|arg| arg == "-o"),
            "sed" => any_starts("w "),
            "git" if args.first().is_some_and(|verb| ["log", "diff", "show"].contains(&verb.as_str())) => {
                any_starts("--output=")
            }
            _ => false,
        }
    }

    fn is_named(self, paths: &[String]) -> bool {
        paths.iter().any(|path| path.contains(self.word))
    }
}

/// What stands between an opening bracket and its match, and what follows.
fn in_brackets(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some((&text[1..end], &text[end + 1..]))
}
