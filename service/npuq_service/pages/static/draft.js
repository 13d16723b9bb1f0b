// The submit form. It stays on the screen until a job exists, and comes back whole after Back or a reload.

import { addEditor } from "./editor.js";

const CLUTTER = /\/(\.git|\.venv|__pycache__)\//;
const KEPT_MS = 24 * 3600 * 1000;

const form = document.querySelector("#editor");
const typedFields = form.querySelectorAll("textarea, select, input:not([type=hidden], [type=file])");
let uploads = new Map();

// Drafts

if (!history.state?.draft) history.replaceState({ draft: Date.now() }, "");
const done = (request) => new Promise((resolve) => (request.onsuccess = request.onerror = () => resolve(request.error ? null : request.result)));
const opening = indexedDB.open("npuq");
opening.onupgradeneeded = () => ["typed", "uploads"].forEach((name) => opening.result.createObjectStore(name));
const database = await done(opening);
const shelf = (name) => database?.transaction(name, "readwrite").objectStore(name);

function save(name, value) {
  const store = shelf(name);
  store?.put(value, history.state.draft);
  store?.transaction.commit();
}

async function load(name) {
  shelf(name)?.delete(IDBKeyRange.upperBound(Date.now() - KEPT_MS));
  return database && done(shelf(name).get(history.state.draft));
}

const property = (field) => (field.type === "checkbox" ? "checked" : "value");
(await load("typed"))?.forEach((value, index) => typedFields[index] && (typedFields[index][property(typedFields[index])] = value));
uploads = (await load("uploads")) ?? uploads;
form.addEventListener("input", () => save("typed", [...typedFields].map((field) => field[property(field)])));

// Uploads

function refuse(show) {
  const alert = document.querySelector("#error");
  show(alert);
  alert.hidden = false;
  alert.scrollIntoView({ block: "nearest" });
}

function listUploads() {
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const rows = [...uploads.keys()].map((name) => {
    const onclick = () => uploads.delete(name) && listUploads();
    const button = make("button", { type: "button", className: "link end", ariaLabel: `Leave out ${name}`, onclick }, "Leave out");
    return make("p", { className: "attachment actions" }, make("code", {}, name), button);
  });
  document.querySelector("#uploads").replaceChildren(...rows);
  save("uploads", uploads);
}

async function add(input) {
  const chosen = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]).filter(([name]) => !CLUTTER.test(name));
  const all = [...new Map([...uploads, ...chosen]).values()];
  const { mostBytes, mostFiles } = form.dataset;
  if (all.length > mostFiles || all.reduce((sum, file) => sum + file.size, 0) > mostBytes) {
    const limit = `${Number(mostBytes).toLocaleString("en")} bytes in ${mostFiles} files`;
    refuse((alert) => (alert.textContent = `That was not added: a job may have ${limit} (NPUQ_MAX_BUNDLE_BYTES).`));
  } else {
    // A copy, since a browser cannot send a file that has changed on the disk.
    for (const [name, file] of chosen) uploads.set(name, new Blob([await file.arrayBuffer()]));
    listUploads();
  }
  input.value = "";
}

let adding = Promise.resolve();
for (const input of form.querySelectorAll("[type=file]")) {
  input.addEventListener("change", () => (adding = adding.finally(() => add(input))));
  if (input.files.length) adding = adding.finally(() => add(input));
}

// Sending

function holdBack(reason, isSignedOut) {
  const notice = form.querySelector("#not-sent");
  notice.querySelector("span").textContent = reason;
  notice.querySelector("a").hidden = !isSignedOut;
  notice.hidden = false;
  notice.scrollIntoView({ block: "nearest" });
}

async function send() {
  await adding;
  form.querySelector("#not-sent").hidden = true;
  const fresh = await fetch(form.action, { signal: AbortSignal.timeout(10_000) });
  const page = new DOMParser().parseFromString(await fresh.text(), "text/html");
  if (fresh.redirected || fresh.status === 403) {
    return holdBack(page.querySelector("main .alert, #problem p")?.textContent ?? "You are signed out.", true);
  }
  const body = new FormData(form);
  body.set("csrf", page.querySelector("[name=csrf]").value); // there may have been a new sign-in
  body.delete("file");
  for (const [name, content] of uploads) body.append("file", content, name);
  const response = await fetch(form.action, { method: "POST", body, headers: { "Npuq-Script": "1" } });
  if (response.status === 413) return holdBack("The files are over the limit for a job.", false);
  const answer = await response.json();
  if (answer.location) return location.assign(answer.location);
  if (!answer.has_origin) form.elements.job?.remove();
  refuse((alert) => (alert.innerHTML = answer.refusal)); // The server has escaped it.
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send().catch(() => holdBack("The service does not answer. Try again.", false));
});
form.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(), true);

listUploads();
form.querySelectorAll(".file").forEach(addEditor);
