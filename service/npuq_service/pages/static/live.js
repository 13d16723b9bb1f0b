// Keeps a page current. The server renders it again, and the sections that changed are swapped in.
// <main data-events=URL> follows a job's events; <main data-poll> is for pages that have none.

const POLL_MS = 3000;
const PATIENCE_MS = 15_000;
const LOG_CHARACTERS = 200_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]|\r+(?=\n)/g;

const main = document.querySelector("main");
// Compared with what the server sent before, not with the page, which the reader may have changed.
const received = new Map([...main.children].map((section) => [section.id, section.outerHTML]));

function swapIn(page) {
  const fresh = page.querySelector("main");
  const ids = new Set([...fresh.children].map((section) => section.id));
  [...main.children].filter((section) => !ids.has(section.id)).forEach((section) => section.remove());
  let previous = null;
  for (const section of [...fresh.children]) {
    const shown = document.getElementById(section.id);
    const isSame = received.get(section.id) === section.outerHTML;
    if (shown && (isSame || section.hasAttribute("data-keep"))) {
      previous = place(shown, previous);
      continue;
    }
    received.set(section.id, section.outerHTML);
    if (shown) replace(shown, section);
    previous = place(section, previous);
  }
  if (document.title !== page.title) document.querySelector("#announcer").textContent = document.title = page.title;
  for (const name of ["data-events", "data-poll"]) if (!fresh.hasAttribute(name)) main.removeAttribute(name);
  revealFirstFinding();
}

// Moving a section loses its focus and scroll, so one that is in its place is left alone.
function place(section, previous) {
  if (section.parentElement === main && section.previousElementSibling === previous) return section;
  if (previous) previous.after(section);
  else main.prepend(section);
  return section;
}

function replace(shown, section) {
  const controls = (root) => [...root.querySelectorAll("a, button, input, summary, [tabindex]")];
  const scrollers = (root) => [...root.querySelectorAll(".code, .long, .scrolls")];
  const focused = controls(shown).includes(document.activeElement) && identity(document.activeElement);
  const offsets = scrollers(shown).map((box) => [box.scrollLeft, box.scrollTop]);
  const ticked = new Set([...shown.querySelectorAll(":checked")].map((box) => box.value));
  const opened = [...shown.querySelectorAll("details")].map((details) => details.open);
  // The section may be replaced between the two halves of a double click.
  const [once, freshOnce] = [shown, section].map((root) => root.querySelector("[name=once]"));
  if (once && freshOnce) freshOnce.value = once.value;
  shown.replaceWith(section);
  section.querySelectorAll("details").forEach((details, index) => (details.open ||= opened[index]));
  for (const box of section.querySelectorAll("[type=checkbox]")) box.checked = ticked.has(box.value);
  scrollers(section).forEach((box, index) => offsets[index] && box.scrollTo(...offsets[index]));
  if (focused) controls(section).find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

// Not its place, which a new row shifts. And "Cancel" must not turn into "Run again" under a key press.
function identity(control) {
  const meaning = control.getAttribute("href") ?? control.ariaLabel ?? control.textContent;
  return [control.closest("[id]").id, control.tagName, meaning].join();
}

let currentAt = new Date();

function noteWhether(isCurrent) {
  const notice = document.querySelector("#stale");
  if (isCurrent) currentAt = new Date();
  else notice.textContent = `The service does not answer. This page shows how things stood at ${currentAt.toLocaleTimeString()}.`;
  notice.hidden = isCurrent;
}

let isRefreshing = false;
let isStale = false;

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    try {
      const response = await fetch(location.href, { headers: { "Npuq-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) });
      if (response.redirected || response.status === 404) return location.reload(); // signed out, or deleted
      if (response.ok) swapIn(new DOMParser().parseFromString(await response.text(), "text/html"));
      noteWhether(response.ok);
    } catch {
      noteWhether(false); // The next tick tries again.
    }
    await new Promise((resume) => setTimeout(resume, 250));
  }
  isRefreshing = false;
}

let unshown = "";

function appendToLog(text) {
  if (!unshown) requestAnimationFrame(showLog);
  unshown = (unshown + text).slice(-LOG_CHARACTERS);
}

function showLog() {
  const log = document.querySelector("#log[data-keep]");
  const text = unshown.replace(TERMINAL_CODES, "").replaceAll("\r", "\n");
  unshown = "";
  if (!log) return; // the finished page has all of it
  const output = log.querySelector("samp");
  output.append(text);
  if (output.textContent.length > LOG_CHARACTERS) output.textContent = output.textContent.slice(-LOG_CHARACTERS / 2);
  log.hidden = false;
}

let events = null;
let lastEventId = null;

function follow() {
  const url = new URL(main.dataset.events, location);
  if (lastEventId) url.searchParams.set("after", lastEventId);
  events = new EventSource(url);
  const on = (type, handle) =>
    events.addEventListener(type, (event) => {
      lastEventId = event.lastEventId;
      handle(JSON.parse(event.data));
    });
  on("log", ({ text }) => appendToLog(text));
  on("stage", refresh);
  on("done", () => {
    events.close();
    main.removeAttribute("data-events");
    main.setAttribute("data-poll", ""); // until the finished page has come
    refresh();
  });
}

function tick() {
  // A browser opens only six connections to a host, so hidden tabs give theirs up.
  if (document.hidden) return events?.close();
  const hasEvents = main.hasAttribute("data-events");
  if (hasEvents && (!events || events.readyState === EventSource.CLOSED)) follow();
  if (hasEvents || main.hasAttribute("data-poll")) refresh();
}

function revealFirstFinding() {
  const named = document.querySelector("#verdict .summary a[href^='#L']");
  const line = document.getElementById(named?.hash.slice(1)) ?? document.querySelector(".line.marked");
  if (line && !location.hash && !line.parentElement.scrollTop) line.parentElement.scrollTop = line.offsetTop - 120;
}

revealFirstFinding();
if (main.hasAttribute("data-events") && !document.hidden) follow();
setInterval(tick, POLL_MS);
document.addEventListener("visibilitychange", tick);
