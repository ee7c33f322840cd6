//! As much of CSS as decides whether text can be seen.

use scraper::{ElementRef, Selector};

/// Text smaller than this many pixels is a speck.
const LEGIBLE_PIXELS: f32 = 3.0;
/// A box moved this many pixels up or left is off the screen.
const OFF_SCREEN_PIXELS: f32 = 500.0;
/// Text fainter than this cannot be made out.
const LEGIBLE_OPACITY: f32 = 0.1;
/// The properties that `Look::apply` knows, by a part of their names.
const PROPERTIES: &[&str] = &[
    "display",
    "visibility",
    "opacity",
    "font",
    "color",
    "background",
    "left",
    "top",
    "indent",
    "width",
    "height",
    "clip",
    "scale",
];

type Colour = [u8; 3];

/// The rules of a page's style sheets that bear on visibility, weakest first.
#[derive(Default)]
pub struct Rules(Vec<(Selector, String)>);

impl Rules {
    /// Rules inside `@media` and the like are left out, as they depend on the screen.
    pub fn parse(sheet: &str) -> Rules {
        let mut parts = sheet.split("/*");
        let first = parts.next().unwrap_or_default();
        let sheet: String = [first].into_iter().chain(parts.filter_map(|p| Some(p.split_once("*/")?.1))).collect();
        let (mut rules, mut depth, mut start, mut selectors) = (Vec::new(), 0usize, 0, "");
        for (at, brace) in sheet.match_indices(['{', '}']) {
            let before = &sheet[std::mem::replace(&mut start, at + 1)..at];
            if brace == "{" {
                selectors = if depth == 0 { before.rsplit(';').next().unwrap_or_default() } else { "" };
                depth += 1;
                continue;
            }
            depth = depth.saturating_sub(1);
            let (selectors, declarations) = (std::mem::take(&mut selectors), before.to_ascii_lowercase());
            // The selector parser recurses on brackets.
            if selectors.matches('(').count() < 16 && PROPERTIES.iter().any(|name| declarations.contains(name)) {
                let weight = (selectors.contains('#'), selectors.contains(['.', '[']));
                rules.extend(Selector::parse(selectors).ok().map(|selector| (weight, selector, declarations)));
            }
        }
        rules.sort_by_key(|(weight, ..)| *weight);
        Rules(rules.into_iter().map(|(_, selector, declarations)| (selector, declarations)).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// How an element's text appears.
#[derive(Clone, Copy)]
pub struct Look {
    /// Not drawn, and no descendant can undo that.
    removed: bool,
    invisible: bool,
    font_pixels: f32,
    /// `None` is transparent.
    colour: Option<Colour>,
    /// `None` is an image or a colour that is not known here.
    background: Option<Colour>,
}

impl Look {
    pub const PAGE: Look =
        Look { removed: false, invisible: false, font_pixels: 16.0, colour: Some([0; 3]), background: Some([255; 3]) };

    pub fn is_visible(self) -> bool {
        let blends_in = |colour| self.background.is_some_and(|behind| crate::carrier::look::blends(colour, behind));
        !self.removed && !self.invisible && self.font_pixels >= LEGIBLE_PIXELS && !self.colour.is_none_or(blends_in)
    }

    /// The look of `element`, whose parent looks like `self`.
    pub fn of_child(self, element: ElementRef, rules: &Rules) -> Look {
        let inline = element.attr("style").unwrap_or_default().to_ascii_lowercase();
        let legacy = [("color", "color"), ("text", "color"), ("bgcolor", "background")]
            .map(|(attribute, name)| element.attr(attribute).map(|value| (name, value.to_ascii_lowercase())));
        let mut declared: Vec<_> = legacy.iter().flatten().map(|(name, value)| (*name, value.as_str())).collect();
        if element.attr("hidden").is_some() || element.value().name() == "template" {
            declared.push(("display", "none"));
        }
        let matching = rules.0.iter().filter(|(selector, _)| selector.matches(&element)).map(|(_, block)| block);
        for declaration in matching.chain([&inline]).flat_map(|block| block.split(';')) {
            declared.extend(declaration.split_once(':').map(|(name, value)| (name.trim(), value.trim())));
        }
        declared.sort_by_key(|(_, value)| value.ends_with("important"));
        self.apply(&declared)
    }

    fn apply(mut self, declared: &[(&str, &str)]) -> Look {
        let last = |names: &[&str]| {
            let (_, value) = declared.iter().rfind(|(name, _)| names.contains(name))?;
            Some(value.split('!').next().unwrap_or_default().trim())
        };
        let em = self.font_pixels;
        let below = |name, limit| last(&[name]).and_then(|value| pixels(value, em)).is_some_and(|size| size < limit);
        let is_clipped = last(&["overflow"]).is_some_and(|value| value != "visible");
        self.removed |= last(&["display"]) == Some("none")
            || below("opacity", LEGIBLE_OPACITY)
            || ["left", "top", "text-indent", "margin-left"].iter().any(|name| below(name, -OFF_SCREEN_PIXELS))
            || is_clipped && ["width", "height", "max-width", "max-height"].iter().any(|name| below(name, 2.0))
            || last(&["clip"]).is_some_and(|area| area.starts_with("rect(0") || area.starts_with("rect(1px"))
            || last(&["transform"]) == Some("scale(0)");
        if let Some(value) = last(&["visibility"]) {
            self.invisible = matches!(value, "hidden" | "collapse");
        }
        if let Some(size) = last(&["font-size"]).and_then(|value| pixels(value, em)) {
            self.font_pixels = size;
        }
        if let Some(value) = last(&["color"]) {
            self.colour = if is_transparent(value) { None } else { colour(value).or(Some([128; 3])) };
        }
        let background = last(&["background", "background-color", "background-image"]);
        if let Some(value) = background.filter(|value| *value != "none" && !is_transparent(value)) {
            self.background = colour(value);
        }
        self
    }
}

fn pixels(length: &str, em: f32) -> Option<f32> {
    let number = length.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = match &length[number.len()..] {
        "em" => em,
        "%" => em / 100.0,
        "pt" => 4.0 / 3.0,
        "" | "px" => 1.0,
        _ => Look::PAGE.font_pixels,
    };
    Some(number.parse::<f32>().ok()? * unit)
}

fn channels(value: &str) -> Option<Vec<f32>> {
    let inside = value.strip_prefix("rgb")?.trim_start_matches(['a', '(']).trim_end_matches(')');
    inside.split([',', ' ', '/']).filter(|part| !part.is_empty()).map(|part| part.parse().ok()).collect()
}

fn is_transparent(value: &str) -> bool {
    value == "transparent" || channels(value).is_some_and(|rgba| rgba.get(3).is_some_and(|a| *a < LEGIBLE_OPACITY))
}

fn colour(value: &str) -> Option<Colour> {
    match (value, value.strip_prefix('#')) {
        ("white" | "snow" | "ghostwhite" | "whitesmoke", _) => Some([255; 3]),
        ("black", _) => Some([0; 3]),
        (_, Some(hex)) if hex.len() == 3 => colour(&hex.chars().fold("#".to_owned(), |all, c| format!("{all}{c}{c}"))),
        (_, Some(hex)) => crate::carrier::look::from_hex(hex),
        _ => channels(value)?.first_chunk::<3>().map(|rgb| rgb.map(|channel| channel as u8)),
    }
}
