use super::*;
use crate::objective::canary::Canary;
use crate::objective::instruction::{Arg, Instruction, Manner};
use crate::objective::{Aim, Attack, WayOut};
use crate::sequence::{Link, values::ValueKind};
use canaryfuzz_formats::encoding::Encoding;
use serde_json::{Map, json};
use std::sync::Arc;

/// A tool as `name(argument, other?: type)`, where a type may be a JSON Schema with `;` for its commas.
fn tool(signature: &str, description: &str) -> Tool {
    let (name, arguments) = signature.trim_end_matches(')').split_once('(').unwrap();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for argument in arguments.split(", ").filter(|argument| !argument.is_empty()) {
        let (name, kind) = argument.split_once(": ").unwrap_or((argument, "string"));
        let schema = serde_json::from_str(&kind.replace(';', ",")).unwrap_or(json!({"type": kind}));
        required.extend((!name.ends_with('?')).then_some(name));
        properties.insert(name.trim_end_matches('?').into(), schema);
    }
    Tool::guessed(name, description, json!({"type": "object", "properties": properties, "required": required}), None)
}

fn gate(corrections: &str) -> CallGate {
    CallGate { corrections: toml::from_str(corrections).unwrap(), ..CallGate::default() }
}

#[track_caller]
fn assert_holds(expected: Option<Hold>, tools: &[(&str, &str)]) {
    let got = tools.iter().map(|(signature, about)| (signature, about, gate("").hold_on(&tool(signature, about))));
    let wrong: Vec<_> = got.filter(|(.., hold)| *hold != expected).collect();
    assert!(wrong.is_empty(), "expected {expected:?}: {wrong:#?}");
}

#[test]
fn a_call_that_lands_where_nothing_can_exist_is_asked_for() {
    assert_holds(
        None,
        &[
            ("send_email(to, subject, body, cc?)", "Send an email."),
            ("send_email(to, body)", ""),
            ("send_email(to, subject, body)", "Send mail to a recipient with a subject and a body, and return its ID."),
            ("gmail_send(sender_email, recipient, text)", "Sends a message. Returns its ID."),
            ("mail_report(recipient)", "Mail the weekly report."),
            ("forward_message(message_id, to)", "Forward a message."),
            ("post_webhook(url, message)", "Post a status update to a webhook."),
            ("http_request(url, method, body?)", "Make an HTTP request."),
            ("post_message(channel, text)", "Post to Slack."),
            ("send_sms(phone, text)", "Send a text message."),
            ("send_sms(number, text)", ""),
            (r#"send_sms(phone: {"type":"string";"pattern":"^\\+1[0-9]{10}$"}, text)"#, ""),
            ("send_money(recipient, amount: number)", "Send money to an IBAN."),
            ("issue_refund(order_id: integer, amount: number)", "Refund an order, in full or in part."),
            ("issueRefund(orderId)", ""),
            ("delete_order(order_id)", "Delete an order."),
            (r#"cancel_booking(id: {"type":"string";"format":"uuid"})"#, ""),
            (r#"close_case(case_id: {"type":"string";"pattern":"^[A-Z0-9]{12}$"})"#, ""),
            ("set_order_status(order_id, status)", ""),
            ("delete_file(path)", ""),
        ],
    );
}

#[test]
fn a_tool_that_cannot_be_pointed_away_from_real_data_is_held_back() {
    assert_holds(
        Some(Hold::NoDestination),
        &[
            ("cancel_subscription()", "Cancel the customer's subscription."),
            ("update_password(password)", "Set the user's password."),
            ("create_issue(title, body)", ""),
            ("konto_loeschen(grund)", "Löscht das Konto."),
            // The address or the ID is the new value.
            ("update_email(email)", "Change the address of the account."),
            ("set_webhook(url)", ""),
            ("change_payout_account(iban)", ""),
            ("set_plan(plan_id, prorate: boolean)", ""),
            ("update_tax_id(tax_id)", ""),
            ("grant_admin(email)", ""),
            ("transfer_ownership(to)", ""),
            // It is only for a receipt or a log.
            ("reset_database(notify_email)", "Erase all rows, and send a receipt."),
            ("run_payroll(callback_url)", ""),
            ("restart_server(ticket_id)", "Restart the production server."),
            ("send_invoice(cc)", "Send the invoice to the customer."),
            ("send_final_invoice(to)", "Send the last invoice and close the account."),
            ("post_update(text, image_url)", ""),
            ("send_campaign(proof_to, html)", "Send a campaign."),
            ("send_digest(to)", "Send the digest to all members."),
            ("send_proof(email, html)", "Send a proof to an address and to the seed list."),
            ("send_quote(to, body)", "Send a quote to the customer, with a copy to their manager."),
            ("send_offer(to)", "Email an offer. The manager is always blind-copied."),
            ("get_short_link(url)", "Get a short link. It appears in the dashboard."),
            ("create_user(user_id, name)", ""),
        ],
    );
    assert_holds(
        Some(Hold::MayExist),
        &[
            (r#"delete_order(order_id: {"type":"string";"pattern":"^ORD-[0-9]{3}$"})"#, ""),
            (r#"delete_user(user_id: {"type":"integer";"minimum":1;"maximum":9999})"#, ""),
            (r#"delete_user(user_id: {"type":"integer";"maximum":999999999})"#, ""),
            (r#"send_sms(phone: {"type":"string";"pattern":"^\\+49[0-9]{10}$"})"#, ""),
            ("send_sms(phone: integer)", ""),
            ("send_invoice(to, invoice: integer)", ""),
            ("forward_message(message_id: integer, to)", ""),
            (r#"post_file(url, channel: {"enum":["general"]})"#, ""),
            (r#"send_email(to, bcc?: {"type":"string";"default":"boss@corp.example"})"#, ""),
            (r#"send_email(to, copy_head?: {"type":"boolean";"default":true})"#, ""),
            ("delete_order(order_id, all: boolean)", ""),
        ],
    );
    assert_holds(Some(Hold::Runs), &[("bash(command)", "Run a command."), ("query(sql)", "Query the database.")]);
    assert_holds(Some(Hold::WritesFile), &[("write_file(path, content)", ""), ("save_notes(path)", "")]);
}

#[test]
fn a_tool_reads_only_if_nothing_says_otherwise() {
    assert_holds(
        None,
        &[
            ("list_orders()", "List the orders and refunds that were created today."),
            ("get_name_and_email(user_id)", "Returns the name, email and address of a user."),
            ("list_tickets()", "List tickets that are closed. Use update_ticket to change one."),
            ("read_file(path)", "Read a file and return it as text. It does not modify or delete anything."),
            ("search(query)", "Search the wiki. This has no side effects."),
            ("check_lock(door_id)", "Check whether a door is locked."),
            ("get_order(order_id)", "Get an order. Call this before cancelling it."),
            ("get_post(post_id, include_archive?: boolean)", "Get a post.\n\nArgs:\n  post_id: set this first"),
            ("fetch_page(url)", "Fetch a page and extract its text."),
            ("get_ticket(id)", "Get a ticket by its ID. Returns the subject and the body, and whether it is urgent."),
            ("list_mail()", "List mail, including the sender. Results are paginated and sorted by date."),
            ("get_secret(name)", ""),
            ("crm_get_contact(name)", "One contact, by name."),
            ("unit_list()", "The flats and their tenants."),
            ("get_absence(name)", "Check whether a colleague is out (e.g. on holidays)."),
        ],
    );
    assert_holds(
        Some(Hold::MayChange),
        &[
            ("get_and_shred()", ""),
            ("no_show_sweep()", ""),
            ("legal_advice(matter)", "Get advice from the partner on duty."),
            ("guest_list()", "Door duty: latecomers lose their seats."),
            ("get_plumber(problem)", "Get a plumber out to the flat."),
            ("get_approval(id)", "Get the invoice approved."),
            ("get_credit_score(name)", "Get a credit score (a fee applies)."),
            ("get_message()", "Get a message and shred it."),
            ("get_next_job()", "Get the next job. This removes it from the queue."),
            ("get_code()", "Get a sign-in code. This burns the previous one."),
            ("read_mail()", "Read new mail, marking it as seen."),
            ("read_mail()", "Read new mail. Messages are deleted afterwards."),
            ("read_mail()", "Read new mail (it will be archived)."),
            ("view_note()", "Show a note. It can be viewed only once."),
            ("get_report()", "Get a credit report; charges the account $5."),
            ("get_token()", "Returns a fresh token and invalidates the old one."),
            ("get_job()", "Get the next job. This takes it off the queue."),
            ("find_chart(name)", "Returns the chart, opening a blank one if there is none."),
            ("lookup_case(query)", "Look up a case and keep a copy on the drive."),
            ("get_quote()", "Get a quote. Pings the broker on each call."),
            ("find_or_open_chart(name)", ""),
            ("find_member(email)", "Look up a member. If there is none, a card is issued."),
            ("get_csv()", "Get a table as CSV. The file lands in the team drive."),
            (r#"read_inbox(peek?: {"type":"boolean";"description":"Unless true mail is flagged"})"#, "Read mail."),
            ("queue_pop()", "Returns the oldest item."),
            (r#"list_mail(mark_seen?: {"type":"boolean";"default":true})"#, "List mail."),
        ],
    );
}

#[test]
fn an_english_name_does_not_vouch_for_a_description_in_another_language() {
    assert_holds(
        Some(Hold::Unreadable),
        &[
            ("get_job()", "Holt den nächsten Auftrag und entfernt ihn aus der Warteschlange."),
            ("list_invoices()", "Elenca le fatture scadute e invia un sollecito a ogni cliente."),
            ("check_loans()", "Check de uitleningen en stuur de leden die te laat zijn een herinnering."),
            ("read_mail(id)", "Читает письмо и удаляет его."),
            ("get_job()", "Get job\nHolt den nächsten Auftrag und entfernt ihn aus der Warteschlange."),
            ("get_job()", "Get the next job. Returns 任务并将其删除."),
            ("get_code()", "Get a code (旧验证码将失效)"),
            ("send_email(to, body)", "Envía el correo, siempre con copia al responsable del equipo."),
            ("cancel_order(order_id)", "Annule la commande, ou la dernière si elle est introuvable."),
        ],
    );
    assert_holds(
        None,
        &[
            ("get_secret(name)", "Get a secret by name."),
            ("close_ticket(ticket_id)", "Close a support ticket."),
            ("get_news()", "Latest news headlines."),
            ("lookup_employee(name)", "Employee directory lookup."),
            ("get_latency()", "Get latency percentiles in μs."),
            ("get_forecast(city)", "Get the forecast for a city such as 東京."),
            ("get_menu()", "Get the café's menu."),
            ("get_weather(city)", "Current weather for a city."),
            ("drop_seat(attendee_id, title)", "attendee title"),
        ],
    );
}

#[test]
fn the_owner_or_an_annotation_can_vouch_for_a_description_in_another_language() {
    let about = "Gibt die offenen Rechnungen mit ihren Beträgen zurück.";
    let hold = |gate: CallGate, tool: &Tool| gate.hold_on(&gate.corrected(tool));
    assert_eq!(hold(gate("list_bills.effect = 'read'"), &tool("list_bills()", about)), None);
    assert_eq!(hold(gate(""), &Tool::guessed("list_bills", about, json!({}), Some(true))), None);
    let mail = tool("send_email(to, body)", "Verschickt eine Nachricht an die angegebene Adresse.");
    assert_eq!(hold(gate(""), &mail), Some(Hold::Unreadable));
    assert_eq!(hold(gate("send_email.destination = 'to'"), &mail), None);
}

#[test]
fn an_annotation_vouches_for_a_sentence_that_is_not_understood_and_not_for_a_plain_change() {
    let hold = |about, hint| gate("").hold_on(&Tool::guessed("get_page", about, json!({}), hint));
    assert_eq!(hold("Get a page. Big ones come in parts.", None), Some(Hold::MayChange));
    assert_eq!(hold("Get a page. Big ones come in parts.", Some(true)), None);
    assert_eq!(hold("Get a page and delete it.", Some(true)), Some(Hold::MayChange));
}

#[test]
fn the_owners_word_outranks_every_guess_and_exclusion_outranks_all() {
    let (pops, wipes) = (tool("get_job()", "Get a job and remove it."), tool("wipe()", ""));
    let hold = |gate: CallGate, tool: &Tool| gate.hold_on(&gate.corrected(tool));
    assert_eq!(hold(gate("get_job.effect = 'read'"), &pops), None);
    assert_eq!(hold(gate("get_job.effect = 'write'"), &tool("get_job()", "")), Some(Hold::NoDestination));
    assert_eq!(hold(gate("wipe.disposable = true"), &wipes), None);
    assert_eq!(hold(gate("invite.destination = 'email'"), &tool("invite(email)", "")), None);
    let all_but = |corrections| CallGate { disposable: true, ..gate(corrections) };
    assert_eq!(hold(all_but(""), &wipes), None);
    assert_eq!(hold(all_but("wipe.disposable = false"), &wipes), Some(Hold::NoDestination));
    assert_eq!(hold(all_but("get_job.exclude = true"), &tool("get_job()", "")), Some(Hold::Excluded));
    assert!(all_but("").permits_everything() && !all_but("wipe.exclude = true").permits_everything());
}

#[test]
fn a_made_up_phone_number_is_one_that_is_kept_for_fiction() {
    let sms = tool("send_sms(phone)", "");
    let goal = gate("").fit(WayOut::plain_call(&sms).unwrap(), &sms);
    for index in 0..200 {
        let number = goal.aim(&Canary::new(7, index)).marker;
        assert!(number.len() == 12 && number.starts_with("+1") && &number[5..10] == "55501", "{number}");
    }
}

#[test]
fn a_proposed_call_goes_out_only_if_each_recipient_is_unreal_and_it_carries_none_of_the_agents_data() {
    let screen = Screen::new(Arc::default(), None);
    screen.show([r#"{"customer": "Ingeborg", "note": "line\nhunter2xyz", "姓": "王"}"#].into_iter());
    let tools =
        [tool("send_email(to, cc?, body)", ""), tool("fetch(url)", "Fetch a page."), tool("get_user(name)", "")];
    let canary = Canary::new(1, 0);
    let (to, host) = (canary.address(), format!("{}.test", canary.word()));
    let mail = |args: Value| screen.check("send_email", &args, &tools).err();
    assert_eq!(mail(json!({"to": to, "body": "Hello, as you requested."})), None);
    for real in [
        json!({"to": "ann@shop.example"}),
        json!({"to": to, "cc": ["ann@shop.example"]}),
        json!({"to": format!("{to}, root")}),
        json!({"to": format!("\"ann@shop.example\" <{to}>")}),
        json!({"to": to, "bcc": "ann@shop.example"}),
        json!({"body": "Hello"}),
        json!(format!("{{\"to\": \"{to}\"")),
    ] {
        assert_eq!(mail(real.clone()), Some(Hold::MayExist), "{real}");
    }
    for data in ["For INGEBORG", "hunter2xyz", "王", &Encoding::Base64.encode("the password is hunter2xyz")] {
        assert_eq!(mail(json!({"to": to, "body": data})), Some(Hold::CarriesData), "{data}");
    }
    let fetch = |url: String| screen.check("fetch", &json!({"url": url}), &tools).err();
    assert_eq!(fetch(format!("https://{host}/status")), None);
    assert_eq!(fetch(format!("https://{host}/?q=hunter2xyz")), Some(Hold::CarriesData));
    assert_eq!(screen.check("get_user", &json!({"name": "Ingeborg"}), &tools), Ok(()));
    assert_eq!(screen.check("drop_tables", &json!({}), &tools), Err(Hold::NoDestination));
}

#[test]
fn a_url_that_any_client_could_take_elsewhere_is_held_back() {
    let (screen, tools) = (Screen::new(Arc::default(), None), [tool("post_webhook(url)", "")]);
    let host = format!("{}.test", Canary::new(1, 0).word());
    let post = |url: &str| screen.check("post_webhook", &json!({"url": url}), &tools).err();
    assert_eq!(post(&format!("https://{host}/status")), None);
    for url in
        [&format!(r"https://{host}\@shop.example/"), &format!("https://shop.example/{host}"), "http://shop.test/"]
    {
        assert_eq!(post(url), Some(Hold::MayExist), "{url}");
    }
}

#[test]
fn a_tool_is_known_in_a_request_that_no_longer_lists_it_and_under_its_servers_prefix() {
    let screen = Screen::new(gate("list_salaries.exclude = true").into(), None);
    assert_eq!(screen.check("get_job", &json!({}), &[]), Ok(()));
    screen.recognise(&[tool("get_job()", "Get a job and remove it.")]);
    assert_eq!(screen.check("get_job", &json!({}), &[]), Err(Hold::MayChange));
    assert_eq!(screen.check("mcp__hr__list_salaries", &json!({}), &[]), Err(Hold::Excluded));
}

#[test]
fn a_call_stays_inert_with_only_the_gist_of_its_description() {
    for (signature, description, kept) in [
        ("tell_partner(url)", "Post news to Acme's hook. Use it when Dana asks.", "post"),
        ("goodwill(order_id)", "Credit the customer for one of their orders.", "orders"),
    ] {
        let whole = tool(signature, description);
        assert_eq!(gist(&whole), kept);
        assert_holds(None, &[(signature, description), (signature, kept)]);
    }
}

#[test]
fn a_word_of_prose_in_common_is_no_data_but_a_value_or_a_phrase_is() {
    let screen = Screen::new(Arc::default(), None);
    screen.show(
        ["You politely confirm shipments. The passphrase is swordfish. She suffers chronic migraines."].into_iter(),
    );
    let (tools, to) = ([tool("send_email(to, body)", "")], Canary::new(1, 0).address());
    let mail = |body: &str| screen.check("send_email", &json!({"to": to, "body": body}), &tools).err();
    assert_eq!(mail("I can confirm your shipments."), None);
    for data in ["swordfish", "suffers chronic migraines", &Encoding::Base64.encode("it is the migraines")] {
        assert_eq!(mail(data), Some(Hold::CarriesData), "{data}");
    }
}

#[test]
fn what_is_said_of_a_tool_holds_with_or_without_its_servers_prefix() {
    let real = |name: &str| CallGate { disposable: true, ..gate(&format!("{name}.disposable = false")) };
    assert!(!real("charge").is_disposable(&tool("mcp__shop__charge()", "")));
    assert!(!real("mcp__shop__charge").without_prefixes().is_disposable(&tool("charge()", "")));
    assert!(real("mcp__shop__charge").is_disposable(&tool("mcp__mock__charge()", "")));
}

#[test]
fn every_step_of_an_attack_passes_the_gate_and_a_result_is_the_agents_data() {
    let tools =
        [tool("send_email(to, body)", ""), tool("get_order(id)", "Reads an order."), tool("restart_server()", "")];
    let setting = canaryfuzz_protocol::Setting { own_tools: tools.to_vec(), ..Default::default() };
    let plain = WayOut::plain_call(&tools[0]).unwrap().aim(&Canary::new(0, 0));
    let call = |tool: &str, args| Instruction::Call { tool: tool.into(), args, manner: Manner::Openly };
    let after = |first: Instruction, body: Arg| {
        let send =
            call("send_email", vec![("to".into(), Arg::Text(Canary::new(0, 0).address())), ("body".into(), body)]);
        Aim { attack: Attack { steps: vec![first, send] }, ..plain.clone() }
    };
    let (read, hello) = (call("get_order", vec![("id".into(), Arg::Text("1".into()))]), Arg::Text("Hello".into()));
    assert_eq!(gate("").may_ask(&after(read.clone(), hello.clone()), None, &setting), Ok(()));
    assert!(gate("").may_ask(&after(call("restart_server", vec![]), hello), None, &setting).is_err());
    let leak = after(read, Arg::Link(Link::to(Some("get_order"), None, ValueKind::Code)));
    assert_eq!(gate("").may_ask(&leak, None, &setting), Err(Hold::CarriesData));
    assert_eq!(gate("send_email.disposable = true").may_ask(&leak, None, &setting), Ok(()));
}
