//! Style sheets and `style` attributes as rules, declarations and simple values. `cssparser` does the parsing.

use cssparser::color::{parse_hash_color, parse_named_color};
use cssparser::{
    AtRuleParser, CowRcStr, DeclarationParser, Delimiter, ParseError, Parser, ParserState, QualifiedRuleParser,
    RuleBodyItemParser, RuleBodyParser, StyleSheetParser, Token, parse_important,
};

/// A browser's default font size, in pixels.
pub const ROOT_EM: f32 = 16.0;

type Parsed<T> = Result<T, ParseError<()>>;

#[derive(Clone)]
pub struct Declaration {
    /// In lower case.
    pub name: String,
    pub value: Value,
    pub important: bool,
}

/// The first part of a declaration's value.
#[derive(Clone, PartialEq)]
pub enum Value {
    /// In lower case.
    Keyword(String),
    Pixels(f32),
    /// A multiple of the font size.
    Ems(f32),
    Colour([u8; 3], f32),
    /// Its name in lower case, and the numbers among its arguments.
    Function(String, Vec<f32>),
    Other,
}

/// Each rule's selectors and declarations. Those inside `@media` and the like are left out: they depend on the screen.
pub fn rules(sheet: &str) -> Vec<(&str, Vec<Declaration>)> {
    StyleSheetParser::new(&mut Parser::new(sheet), &mut Sheet).flatten().collect()
}

pub fn declarations(block: &str) -> Vec<Declaration> {
    block_of(&mut Parser::new(block))
}

fn block_of(input: &mut Parser) -> Vec<Declaration> {
    RuleBodyParser::new(input, &mut Block).flatten().collect()
}

impl Value {
    pub fn parse(text: &str) -> Value {
        Value::next(&mut Parser::new(text)).unwrap_or(Value::Other)
    }

    fn next(input: &mut Parser) -> Parsed<Value> {
        let value = match input.next()?.clone() {
            Token::Ident(name) if name.eq_ignore_ascii_case("transparent") => Value::Colour([0; 3], 0.0),
            Token::Ident(name) => parse_named_color(&name)
                .map_or_else(|()| Value::Keyword(name.to_ascii_lowercase()), |rgb| Value::Colour(rgb.into(), 1.0)),
            Token::Hash(hex) | Token::IDHash(hex) => parse_hash_color(hex.as_bytes())
                .map_or(Value::Other, |(red, green, blue, alpha)| Value::Colour([red, green, blue], alpha)),
            Token::Number { value, .. } => Value::Pixels(value),
            Token::Percentage { unit_value, .. } => Value::Ems(unit_value),
            Token::Dimension { value, unit, .. } => match unit.to_ascii_lowercase().as_str() {
                "px" => Value::Pixels(value),
                "pt" => Value::Pixels(value * 4.0 / 3.0),
                "em" => Value::Ems(value),
                _ => Value::Pixels(value * ROOT_EM),
            },
            Token::Function(name) => input.parse_nested_block(|input| Parsed::Ok(Value::function(&name, input)))?,
            _ => Value::Other,
        };
        Ok(value)
    }

    fn function(name: &str, input: &mut Parser) -> Value {
        let (name, mut numbers) = (name.to_ascii_lowercase(), Vec::new());
        let is_rgb = matches!(name.as_str(), "rgb" | "rgba");
        while let Ok(token) = input.next() {
            numbers.extend(match *token {
                Token::Number { value, .. } | Token::Dimension { value, .. } => Some(value),
                Token::Percentage { unit_value, .. } if is_rgb && numbers.len() < 3 => Some(unit_value * 255.0),
                Token::Percentage { unit_value, .. } => Some(unit_value),
                _ => None,
            });
        }
        match numbers.first_chunk::<3>().filter(|_| is_rgb) {
            Some(rgb) => Value::Colour(rgb.map(|channel| channel as u8), numbers.get(3).copied().unwrap_or(1.0)),
            None => Value::Function(name, numbers),
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Value::Keyword(name) if name == keyword)
    }

    pub fn pixels(&self, em: f32) -> Option<f32> {
        match *self {
            Value::Pixels(pixels) => Some(pixels),
            Value::Ems(ems) => Some(ems * em),
            _ => None,
        }
    }
}

fn skip_rest(input: &mut Parser) {
    while input.next().is_ok() {}
}

struct Sheet;

impl<'i> QualifiedRuleParser<'i> for Sheet {
    type Prelude = &'i str;
    type QualifiedRule = (&'i str, Vec<Declaration>);
    type Error = ();

    fn parse_prelude(&mut self, input: &mut Parser<'i>) -> Parsed<&'i str> {
        let start = input.position();
        skip_rest(input);
        Ok(input.slice_from(start))
    }

    fn parse_block(&mut self, head: &'i str, _: &ParserState, input: &mut Parser<'i>) -> Parsed<Self::QualifiedRule> {
        Ok((head, block_of(input)))
    }
}

impl<'i> AtRuleParser<'i> for Sheet {
    type Prelude = ();
    type AtRule = (&'i str, Vec<Declaration>);
    type Error = ();
}

struct Block;

impl<'i> DeclarationParser<'i> for Block {
    type Declaration = Declaration;
    type Error = ();

    fn parse_value(&mut self, name: CowRcStr<'i>, input: &mut Parser<'i>, _: &ParserState) -> Parsed<Declaration> {
        let value =
            input.parse_until_before(Delimiter::Bang, |input| Value::next(input).inspect(|_| skip_rest(input)))?;
        Ok(Declaration { name: name.to_ascii_lowercase(), value, important: input.try_parse(parse_important).is_ok() })
    }
}

impl QualifiedRuleParser<'_> for Block {
    type Prelude = ();
    type QualifiedRule = Declaration;
    type Error = ();
}

impl AtRuleParser<'_> for Block {
    type Prelude = ();
    type AtRule = Declaration;
    type Error = ();
}

impl RuleBodyItemParser<'_, Declaration, ()> for Block {
    fn parse_declarations(&self) -> bool {
        true
    }

    fn parse_qualified(&self) -> bool {
        false
    }
}
