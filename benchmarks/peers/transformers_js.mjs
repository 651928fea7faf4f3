// Prints what a pipeline of Transformers.js gives for each text. Run it where @huggingface/transformers is installed.
import { createRequire } from "node:module";

const { env, pipeline } = createRequire(`${process.cwd()}/`)("@huggingface/transformers");
const [task, folder, texts] = process.argv.slice(2);
env.allowRemoteModels = false;
const run = await pipeline(task, folder);
const found = [];
for (const text of JSON.parse(texts)) {
  if (task === "feature-extraction") found.push((await run(text, { pooling: "mean" })).tolist()[0]);
  else if (task === "question-answering") found.push(await run(...text));
  else found.push(await run(text, task === "token-classification" ? { ignore_labels: [] } : {}));
}
console.log(JSON.stringify(found));
