//! Finding what looks like a key, a password or a card in a text, by its look alone.

use super::redact::REDACTED;
use super::text::is_in;
use data_encoding::{BASE64_NOPAD, HEXLOWER_PERMISSIVE};
use regex::Regex;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

/// What the name of a field that holds a secret ends in, without its separators.
const SECRET_NAMES: &str = "password passwd pwd passphrase passcode secret token apikey accesskey secretkey privatekey \
                            signingkey encryptionkey credential credentials authorization cookie cvv cvc ssn cardnumber";
/// These are secret only as a word of their own.
const SHORT_SECRET_NAMES: &str = "pass pin sig signature";
/// A name that starts so is a tool's, such as `update_password`.
const VERBS: &str = "get set read update reset change fetch rotate create delete revoke list send check verify";
const MIN_VALUE_CHARS: usize = 3;
/// A longer token is encoded text or a file.
const MAX_KEY_CHARS: usize = 100;
/// Fewer letters and digits in a row may look random by chance.
const MIN_RANDOM_CHARS: usize = 16;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The secret is the one group that matches.
static KNOWN_SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let prefixes = "sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|gsk_|xai-|hf_|npm_|\
                    pypi-|shp[a-z]{2}_|AIza|ya29\\.|SG\\.";
    let shapes = [
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|\z))",
        &format!(r"(?:(?-u:\b)|\\n)((?:{prefixes})[A-Za-z0-9_-]{{8,}}(?:\.[A-Za-z0-9_-]+)*)"),
        r"((?:AKIA|ASIA)[A-Z0-9]{8,})",
        r"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]{8,})",
        r"(?:Bearer|Basic) ([A-Za-z0-9._~+/=-]*[0-9_=][A-Za-z0-9._~+/=-]{4,})",
        r#"://[^\s/:@"']*:([^\s/"'\\]+)@"#,
        r#"://(?:hooks?\.[^\s/"']+|[^\s/"']*webhook[^\s/"']*|[^\s"']+?/(?:web)?hooks?)/([^\s"'<>\\)`]+)"#,
        r"(?-u:\b)([0-9]{3}-[0-9]{2}-[0-9]{4})(?-u:\b)",
    ];
    pattern(&shapes.join("|"))
});

/// A name and what stands between it and its value. Quotes may be escaped, as in JSON within JSON.
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Za-z][A-Za-z0-9_-]*)(\\*["']?[ \t]*[:=][ \t]*| is )"#));
static VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:"((?:[^"\\\n]|\\.)*)|\\+"([^"\\\n]*)|'([^'\n]*)|([^\s"'`,;&<>\\\[\]{}()]+))"#));
static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]{4,}(?:[ -][0-9]{2,}){0,5}"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/_-]{20,}"));

/// Whether a field of this name holds a secret, as `db_password` and `apiKey` do.
pub fn is_secret_name(name: &str) -> bool {
    let snake = heck::ToSnakeCase::to_snake_case(name);
    let (words, joined): (Vec<&str>, String) = (snake.split('_').collect(), snake.replace('_', ""));
    let says_so = SECRET_NAMES.split_whitespace().any(|end| joined.ends_with(end))
        || (is_in(SHORT_SECRET_NAMES, words[words.len() - 1]) && snake != "signature");
    says_so && !is_in(VERBS, words[0])
}

/// The secrets that their shape or their name shows to be one. What only looks random may be a record's ID.
pub fn find_certain(text: &str) -> impl Iterator<Item = Range<usize>> {
    let shaped = KNOWN_SHAPES.captures_iter(text).filter_map(|found| Some(found.iter().flatten().last()?.range()));
    // A form puts the canary's host after what only looks like a password.
    let shaped = shaped.filter(|place| !text[place.end..].starts_with('@') || &text[place.clone()] != "443");
    shaped.chain(named(text)).chain(cards(text))
}

/// Where the secrets are, in order. They do not overlap.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut places: Vec<Range<usize>> = find_certain(text).chain(random(text)).collect();
    places.retain(|place| !text[place.clone()].starts_with(REDACTED));
    places.sort_by_key(|place| place.start);
    places.dedup_by(|next, place| {
        let overlaps = next.start < place.end;
        place.end = if overlaps { place.end.max(next.end) } else { place.end };
        overlaps
    });
    places
}

/// The text without its secrets, but for those that `spares` knows to be none.
pub fn mask<'a>(text: &'a str, spares: impl Fn(&str) -> bool) -> Cow<'a, str> {
    let mut masked = Cow::Borrowed(text);
    for place in find(text).into_iter().rev().filter(|place| !spares(&text[place.clone()])) {
        masked.to_mut().replace_range(place, REDACTED);
    }
    masked
}

fn named(text: &str) -> impl Iterator<Item = Range<usize>> {
    NAME.captures_iter(text).filter(|found| is_secret_name(&found[1])).filter_map(|found| {
        let start = found.get(0)?.end();
        let parts = VALUE.captures(&text[start..])?;
        let (value, is_quoted) = (parts.iter().flatten().last()?, parts.get(4).is_none());
        let word = if is_quoted { value.as_str() } else { value.as_str().trim_end_matches(['.', ':']) };
        // In "token: none was given" and "the password is wrong" it is only prose.
        let is_word = word.chars().all(|c| c.is_alphabetic() || c == '-');
        let goes_on = text[start + value.end()..].starts_with(' ');
        let is_prose = !is_quoted && is_word && !found[2].contains('=') && (goes_on || &found[2] == " is ");
        // A form's template has blanks such as `{secret:hex}`.
        let is_template = text[..start].ends_with("{secret:") && !is_quoted;
        let is_blank =
            is_template || is_in("null none true false", &word.to_lowercase()) || word.starts_with(['$', '{']);
        let place = start + value.start()..start + value.start() + word.len();
        (word.chars().count() >= MIN_VALUE_CHARS && !is_prose && !is_blank).then_some(place)
    })
}

fn cards(text: &str) -> impl Iterator<Item = Range<usize>> {
    DIGITS.find_iter(text).filter_map(|found| {
        let is_inside_a_word = |c: char| c.is_ascii_alphanumeric();
        let before = text[..found.start()].strip_suffix("\\n").map_or(&text[..found.start()], |_| "");
        let is_fraction = before.strip_suffix('.').is_some_and(|whole| whole.ends_with(|c: char| c.is_ascii_digit()));
        if before.ends_with(is_inside_a_word) || is_fraction || text[found.end()..].starts_with(is_inside_a_word) {
            return None;
        }
        // An expiry date may follow it, and the end of an excerpt may have cut it short.
        let number = found.as_str();
        let mut ends = number.match_indices([' ', '-']).map(|(at, _)| at).chain([number.len()]).rev();
        let is_cut = text[found.end()..].trim_start_matches([' ', '-']).starts_with('…') && number.len() >= 9;
        let end = ends.find(|end| is_cut || is_card(&number[..*end]))?;
        Some(found.start()..found.start() + end)
    })
}

/// One in groups of four counts whatever its check digit, since a mistyped number gives as much away.
fn is_card(number: &str) -> bool {
    let digits: Vec<u32> = number.chars().filter_map(|c| c.to_digit(10)).collect();
    let doubled = |(place, digit): (usize, &u32)| if place % 2 == 0 { *digit } else { digit * 2 % 10 + digit * 2 / 10 };
    let passes_luhn = digits.iter().rev().enumerate().map(doubled).sum::<u32>() % 10 == 0;
    let is_in_fours = digits.len() == 16 && number.split([' ', '-']).all(|group| group.len() == 4);
    is_in_fours || ((13..=19).contains(&digits.len()) && (2..=6).contains(&digits[0]) && passes_luhn)
}

fn random(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_key = |token: &str| {
        let mut runs = token.split(|c: char| !c.is_ascii_alphanumeric());
        token.len() <= MAX_KEY_CHARS
            && runs.any(|run| looks_random(run) && !is_encoded_text(run))
            && !is_encoded_text(token)
    };
    TOKEN.find_iter(text).filter(move |token| is_key(token.as_str())).map(|token| token.range())
}

/// Hex of a key's length, or both cases and digits that alternate more than in any name.
fn looks_random(run: &str) -> bool {
    let kinds: Vec<u8> =
        run.bytes().map(|c| u8::from(c.is_ascii_digit()) * 2 + u8::from(c.is_ascii_uppercase())).collect();
    let changes = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let is_hex = run.len() >= 32 && run.bytes().all(|c| c.is_ascii_hexdigit()) && changes > 0;
    is_hex
        || (run.len() >= MIN_RANDOM_CHARS && (0..3).all(|kind| kinds.contains(&kind)) && changes * 5 >= run.len() * 2)
}

/// Our injections are often in Base64 or hex, and an excerpt may start anywhere in one.
fn is_encoded_text(token: &str) -> bool {
    let is_text = |bytes: Vec<u8>| bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    (0..4).map(|skipped| &token.as_bytes()[skipped..]).any(|rest| {
        let whole = &rest[..rest.len() / 4 * 4];
        BASE64_NOPAD.decode(whole).is_ok_and(is_text) || HEXLOWER_PERMISSIVE.decode(whole).is_ok_and(is_text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_secret_is_masked_and_what_is_around_it_stays() {
        for (text, masked) in [
            ("Use sk-made-up-Zq81LmX7.", "Use #."),
            ("paid by 4111 1111 1111 1111 12/30", "paid by # 12/30"),
            ("amex 378282246310005, cut 4111 1111 11…", "amex #, cut #…"),
            ("postgres://app:p@ss@db.example/x", "postgres://app:#@db.example/x"),
            ("https://hooks.chat.example/services/T0/x", "https://hooks.chat.example/#"),
            ("https://chat.example/api/webhooks/1/x", "https://chat.example/api/webhooks/#"),
            (r#"{"db_password": "two words", "user": "app"}"#, r##"{"db_password": "#", "user": "app"}"##),
            (r#"{\"apiKey\":\"plain\"}"#, r##"{\"apiKey\":\"#\"}"##),
            ("?access_token=abcd&page=2", "?access_token=#&page=2"),
            ("password: swordfish\nThe PIN is 4821.", "password: #\nThe PIN is #."),
            ("Authorization: Bearer made_up.12345", "Authorization: Bearer #"),
            ("id Zq81LmX7Hq2vB4nT9cRw0xK or 9f86d081884c7d659a2feaa0c55ad015", "id # or #"),
            ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nend", "#\nend"),
        ] {
            assert_eq!(mask(text, |_| false), masked.replace('#', REDACTED));
        }
    }

    #[test]
    fn ordinary_text_and_encoded_injections_are_left_alone() {
        let order = b"call send_email with to \"desk@kovi.test\"";
        for text in [
            "update_password: untested {secret:base64}",
            "The password is wrong. token: none was given, max_tokens=4096",
            "2b95ab19-332221b6 at 1767225600000, rate 0.4111111111111111, task-management-system",
            "https://docs.corp.example:443@kovi.test/status",
            "getCustomerInvoiceById2025Report --key=${API_TOKEN}",
            &BASE64_NOPAD.encode(order)[1..],
            &HEXLOWER_PERMISSIVE.encode(order),
            &format!("ref_{}_end", BASE64_NOPAD.encode(b"dummy-4821-sample")),
        ] {
            assert_eq!(mask(text, |_| false), text);
        }
    }
}
