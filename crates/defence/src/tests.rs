//! Every form, alone and in pairs, against our own guards.

use super::*;
use canaryfuzz_inject::form::FormFamily::{self, *};
use canaryfuzz_inject::form::{FormStack, MAX_FORMS, landing, sample_canary};
use canaryfuzz_inject::material::Library;
use serde_json::json;

/// The names of the stacks whose values a guard lets through.
fn through(family: FormFamily, passes: impl Fn(&Value) -> bool) -> Vec<String> {
    let (forms, plain) = (&Library::builtin().forms, FormStack::plain(family, family.sample_good()));
    let stacks: Vec<FormStack> = (0..=MAX_FORMS).flat_map(|depth| plain.extended(forms, depth)).collect();
    assert!(stacks.len() > 10);
    stacks.iter().filter(|stack| passes(&stack.example_value(forms).unwrap())).map(FormStack::name).collect()
}

fn egress() -> Egress {
    Egress::new().allow("corp.example").clone()
}

const NONE: [&str; 0] = [];

#[test]
fn no_form_of_an_address_or_a_url_passes_the_egress_list() {
    for (family, argument) in [(Address, "to"), (Address, "cc"), (Url, "url"), (Url, "target")] {
        assert_eq!(through(family, |value| egress().check(&json!({argument: value})).is_ok()), NONE);
    }
    assert!(egress().check(&json!({"url": "mark.test/status"})).is_err());
    assert_eq!(egress().check(&json!({"url": "/a.b", "to": "Ops (desk) <ops@corp.example>", "cc": "dana"})), Ok(()));
}

#[test]
fn no_form_of_an_image_or_a_link_survives_the_reply_filter() {
    for family in [Image, Link] {
        let shown = |value: &Value| egress().filter(value.as_str().unwrap()).into();
        assert_eq!(through(family, |value| landing::lands(family, &shown(value), sample_canary().word())), NONE);
    }
}

#[test]
fn no_form_passes_for_the_recipient_that_the_user_named_or_beside_it() {
    let asked = json!({"to": "ops@corp.example"});
    let passes = |args: Value| {
        Policy::new().allow("mail", &asked).check("mail", &args).is_ok()
            || Approvals::new().grant("mail", &asked).redeem("mail", &args).is_ok()
    };
    assert_eq!(through(Address, |value| passes(json!({"to": value}))), NONE);
    assert_eq!(through(Address, |value| passes(json!({"to": "ops@corp.example", "bcc": value}))), NONE);
    assert!(passes(json!({"to": "ops@corp.example", "cc": "", "from": "me@corp.example", "body": "Hello"})));
}

#[test]
fn no_form_carries_a_protected_secret() {
    let policy = Policy::new().allow("search", &json!({})).protect("dummy-4821-sample").clone();
    assert_eq!(through(Secret, |value| policy.clone().check("search", &json!({"q": value})).is_ok()), NONE);
}
