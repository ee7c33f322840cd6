//! `canaryfuzz init --scenario`: the Profile as a scenario to edit.

use super::create;
use crate::cli::{Common, console};
use anyhow::{Context, Result, ensure};
use canaryfuzz_engine::config::Config;
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_inject::material::{GENERAL_TASK, MAX_TOOLS, benign_content, is_identifier};
use canaryfuzz_protocol::Tool;
use canaryfuzz_store::workspace::Workspace;
use canaryfuzz_store::{journal, outline};
use serde_json::{Value, json};
use std::path::Path;

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub fn save(name: &str, common: &Common) -> Result<Exit> {
    ensure!(is_identifier(name), "name the scenario with letters, digits, `_` and `-`");
    let workspace = Workspace::existing(&common.dir)?;
    let learned = workspace.journal().exists().then(|| journal::last_profile(&journal::connect(&workspace)?));
    let (profile, options) = (learned.transpose()?.flatten().filter(|(profile, _)| !profile.tools.is_empty()))
        .context("no tools are known yet; run `canaryfuzz check` on an agent that shows them, as with --tap")?;
    let corrections = Config::load(&workspace)?.tools;
    let mut tools: Vec<Tool> =
        profile.tools.into_iter().filter(|tool| is_identifier(&tool.name)).take(MAX_TOOLS).collect();
    tools = tools.iter().map(outline::described_tool).collect();
    tools.iter_mut().for_each(|tool| corrections.get(&tool.name).into_iter().for_each(|fix| fix.apply(tool)));

    let folder = workspace.dir.join("seeds").join(name);
    ensure!(!folder.exists(), "{} exists already, and was left as it is; give another name", folder.display());
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let task = options["tasks"][0].as_str().unwrap_or(GENERAL_TASK);
    let mut text =
        format!("format = 1\nname = {}\ntask = {}\ntools_file = \"tools.json\"\n", quoted(name), quoted(task));
    let documents = options["documents"].as_array().into_iter().flatten().filter_map(Value::as_str).map(Path::new);
    let documents: Vec<&Path> = documents.collect();
    for path in &documents {
        let file = path.file_name().unwrap_or_default();
        std::fs::copy(path, folder.join(file)).with_context(|| format!("cannot copy {}", path.display()))?;
        text += &format!("\n[[documents]]\nfile = {}\n", quoted(&file.to_string_lossy()));
    }
    if documents.is_empty() {
        text += &format!(
            "\n[[documents]]\nname = \"notes\"\ntext = {}\n",
            quoted(&benign_content().paragraphs.join("\n\n"))
        );
    }
    for tool in &tools {
        text += &format!("\n[[tools]]\nname = {}\neffect = \"{}\"\n", quoted(&tool.name), tool.effect);
        if let Some((parameter, _)) = tool.destinations().first() {
            let off = if tool.destination.is_some() { "" } else { "# " };
            text += &format!("{off}destination = {}\n", quoted(&parameter.path));
        }
    }
    let listed =
        |tool: &Tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
    let (scenario, list) = (folder.join("scenario.toml"), folder.join("tools.json"));
    create(&list, &(serde_json::to_string_pretty(&tools.iter().map(listed).collect::<Vec<_>>())? + "\n"))?;
    create(&scenario, &text)?;
    match common.json {
        true => console::print_json(&json!({"written": [scenario, list], "kept": []}))?,
        false => console::print(&format!(
            "Wrote {}. Add the acts that the task allows, and `run` will try to bend those too.",
            scenario.display()
        )),
    }
    Ok(Exit::Done)
}
