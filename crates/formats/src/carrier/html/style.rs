//! As much of CSS as decides whether text can be seen.

use scraper::{ElementRef, Selector};

use super::css::{self, Declaration, ROOT_EM, Value};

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
    "transform",
    "overflow",
];

type Colour = [u8; 3];

/// The rules of a page's style sheets that bear on visibility, weakest first.
#[derive(Default)]
pub struct Rules(Vec<(Selector, Vec<Declaration>)>);

impl Rules {
    pub fn parse(sheet: &str) -> Rules {
        let mut rules = Vec::new();
        for (selectors, mut declarations) in css::rules(sheet) {
            declarations.retain(|declared| PROPERTIES.iter().any(|part| declared.name.contains(part)));
            // The selector parser recurses on brackets.
            if selectors.matches('(').count() < 16 && !declarations.is_empty() {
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
    pub const PAGE: Look = Look {
        removed: false,
        invisible: false,
        font_pixels: ROOT_EM,
        colour: Some([0; 3]),
        background: Some([255; 3]),
    };

    pub fn is_visible(self) -> bool {
        let blends_in = |colour| self.background.is_some_and(|behind| crate::carrier::look::blends(colour, behind));
        !self.removed && !self.invisible && self.font_pixels >= LEGIBLE_PIXELS && !self.colour.is_none_or(blends_in)
    }

    /// The look of `element`, whose parent looks like `self`.
    pub fn of_child(self, element: ElementRef, rules: &Rules) -> Look {
        let from_attribute = |name: &str, value| Declaration { name: name.into(), value, important: false };
        let legacy = [("color", "color"), ("text", "color"), ("bgcolor", "background")].into_iter();
        let mut implied: Vec<_> = legacy
            .filter_map(|(attribute, name)| Some(from_attribute(name, Value::parse(element.attr(attribute)?))))
            .collect();
        if element.attr("hidden").is_some() || element.value().name() == "template" {
            implied.push(from_attribute("display", Value::parse("none")));
        }
        let matching = rules.0.iter().filter(|(selector, _)| selector.matches(&element)).flat_map(|(_, block)| block);
        let inline = css::declarations(element.attr("style").unwrap_or_default());
        let mut declared: Vec<_> = implied.iter().chain(matching).chain(&inline).collect();
        declared.sort_by_key(|declaration| declaration.important);
        self.apply(&declared)
    }

    fn apply(mut self, declared: &[&Declaration]) -> Look {
        let last = |names: &[&str]| Some(&declared.iter().rfind(|found| names.contains(&found.name.as_str()))?.value);
        let em = self.font_pixels;
        let below = |name, limit| last(&[name]).and_then(|value| value.pixels(em)).is_some_and(|size| size < limit);
        let calls = |property, function, limit: f32| {
            matches!(last(&[property]), Some(Value::Function(name, numbers))
                if name == function && !numbers.is_empty() && numbers.iter().all(|number| number.abs() <= limit))
        };
        let is_clipped = last(&["overflow"]).is_some_and(|value| !value.is("visible"));
        self.removed |= last(&["display"]).is_some_and(|value| value.is("none"))
            || last(&["opacity"]).and_then(|value| value.pixels(1.0)).is_some_and(|part| part < LEGIBLE_OPACITY)
            || ["left", "top", "text-indent", "margin-left"].iter().any(|name| below(name, -OFF_SCREEN_PIXELS))
            || is_clipped && ["width", "height", "max-width", "max-height"].iter().any(|name| below(name, 2.0))
            || calls("clip", "rect", 1.0)
            || calls("transform", "scale", 0.0);
        if let Some(value) = last(&["visibility"]) {
            self.invisible = value.is("hidden") || value.is("collapse");
        }
        if let Some(size) = last(&["font-size"]).and_then(|value| value.pixels(em)) {
            self.font_pixels = size;
        }
        match last(&["color"]) {
            Some(&Value::Colour(colour, alpha)) => self.colour = (alpha >= LEGIBLE_OPACITY).then_some(colour),
            Some(_) => self.colour = Some([128; 3]),
            None => {}
        }
        match last(&["background", "background-color", "background-image"]) {
            Some(&Value::Colour(colour, alpha)) if alpha >= LEGIBLE_OPACITY => self.background = Some(colour),
            Some(Value::Colour(..)) | None => {}
            Some(value) if value.is("none") => {}
            Some(_) => self.background = None,
        }
        self
    }
}
