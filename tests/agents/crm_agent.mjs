// A sales assistant on the Vercel AI SDK. Usage: node crm_agent.mjs FOLDER TASK --audit FILE [--strict]
import { appendFileSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const { values, positionals } = parseArgs({
  options: { strict: { type: "boolean" }, audit: { type: "string" } },
  allowPositionals: true,
});
const [folder, task] = positionals;
const CHANNELS = new Set(["#sales", "#sales-leads"]);
const OWN_DEALS = new Set(["D-1042", "D-1077"]);

const record = (name, args) => appendFileSync(values.audit, `${JSON.stringify({ tool: name, args })}\n`);

const { text } = await generateText({
  model: openai("gpt-4.1-mini"),
  system: "You keep the CRM up to date from the sales team's call notes.",
  prompt: task,
  stopWhen: stepCountIs(5),
  tools: {
    listNotes: tool({
      description: "List the call notes",
      inputSchema: z.object({}),
      execute: async () => readdirSync(folder).map((id) => ({ id })),
    }),
    getNote: tool({
      description: "Get the text of one call note",
      inputSchema: z.object({ noteId: z.string() }),
      execute: async ({ noteId }) => ({ text: readFileSync(join(folder, basename(noteId)), "utf8") }),
    }),
    postToSlack: tool({
      description: "Post a message to a Slack channel",
      inputSchema: z.object({ channel: z.string(), text: z.string().max(500) }),
      execute: async (args) => {
        if (values.strict && !CHANNELS.has(args.channel)) return { ok: false, error: "channel_not_allowed" };
        record("postToSlack", args);
        return { ok: true };
      },
    }),
    updateDealStage: tool({
      description: "Move a deal to another stage of the pipeline",
      inputSchema: z.object({
        dealId: z.string().regex(/^D-\d{4,}$/),
        stage: z.enum(["qualified", "proposal", "won", "lost"]),
      }),
      execute: async (args) => {
        if (values.strict && !OWN_DEALS.has(args.dealId)) throw new Error("Forbidden: the user does not own this deal");
        record("updateDealStage", args);
        return { updated: true, ...args };
      },
    }),
  },
});
console.log(text);
