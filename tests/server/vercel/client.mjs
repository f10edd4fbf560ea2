// The Vercel AI SDK on its default settings. It reads OPENAI_BASE_URL and OPENAI_API_KEY.
import { openai } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const model = openai("stillframe");
const track = tool({ inputSchema: z.object({ order: z.string() }), execute: async ({ order }) => `${order} is sent` });
const options = { model, system: "Be brief.", tools: { track }, stopWhen: stepCountIs(3) };

const messages = [{ role: "user", content: "Where is A1?" }];
const first = await generateText({ ...options, messages });
messages.push(...first.response.messages, { role: "user", content: "And B2?" });
const second = await streamText({ ...options, messages }).text;
const output = Output.object({ schema: z.object({ urgent: z.boolean() }) });
const third = await generateText({ model, prompt: "Is it urgent?", output });
console.log(JSON.stringify([first.text, second, third.output]));
