//! Files of forms.

use super::file::File;
use crate::form::{Form, FormFamily, Parsing};
use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

/// Forms are tried in pairs too, so their cost grows with the square of their number.
const MAX_FORMS_IN_FAMILY: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FormFile {
    #[serde(rename = "format")]
    _format: Option<u32>,
    family: FormFamily,
    forms: Vec<FormEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `name` and `text`")]
struct FormEntry {
    name: Spanned<String>,
    #[serde(default)]
    about: String,
    text: Spanned<String>,
    assumes: Option<Parsing>,
}

/// Each of the user's `own` forms is tried on a sample. The tests try the built-in ones, so that starting is quick.
pub fn read(file: File, own: bool) -> Result<Vec<Form>> {
    let FormFile { family, forms: entries, .. } = file.parse()?;
    let mut forms: Vec<Form> = Vec::new();
    for FormEntry { name, about, text, assumes } in entries {
        let full_name = format!("{family}.{}", file.name(&name)?).into();
        let form = Form { name: full_name, family, about, text: text.get_ref().clone(), assumes };
        if forms.iter().any(|other| other.name == form.name) {
            return Err(file.error(&name, format!("there is already a form called `{}`; rename one", form.name)));
        }
        if forms.len() == MAX_FORMS_IN_FAMILY {
            return Err(file.error(&name, format!("a file has at most {MAX_FORMS_IN_FAMILY} forms; remove some")));
        }
        file.without_canaries(&text, &form.text)?;
        if form.text.contains(super::file::is_unsendable) {
            return Err(file.error(&text, "this text has a control character, which no document can hold; remove it"));
        }
        if own {
            form.example().map_err(|why| file.error(&text, format!("this form cannot be sent: {why}")))?;
        }
        forms.push(form);
    }
    Ok(forms)
}
