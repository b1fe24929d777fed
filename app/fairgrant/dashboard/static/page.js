// Keeping a page current, and following its links and forms in place. Pages also work without it.

import { drawCharts } from "./charts.js";
import { morph } from "./morph.js";
import { listen } from "./stream.js";

const html = document.documentElement;
const main = document.getElementById("main");
const [connection, lost, toast] = ["connection", "lost", "toast"].map((id) => document.getElementById(id));

// What the user asks for overtakes a refresh that is on its way.
let latest = 0;
let pending = 0;
let missed = false;

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const problem = page.querySelector("[data-problem]")?.textContent ?? `The server answered ${response.status}.`;
  return { response, page, problem, moved: new URL(response.url).pathname !== location.pathname };
}

function show(page) {
  document.title = page.title;
  morph(main, page.getElementById("main"));
  settle();
}

const tailed = new WeakSet();

function settle() {
  for (const log of main.querySelectorAll("[data-tail]")) {
    if (!tailed.has(log)) log.scrollTop = log.scrollHeight;
    tailed.add(log);
  }
  drawCharts();
}

function setTrouble(message) {
  html.classList.toggle("offline", Boolean(message));
  lost.hidden = !message;
  if (message && lost.lastChild.textContent !== message) lost.lastChild.textContent = message;
  const word = message ? "Offline" : "Live";
  if (connection.textContent !== word) connection.textContent = word;
}

const LOST = "The connection to the server is lost, so this page is out of date. Trying again…";

async function exclusively(work) {
  const turn = ++latest;
  pending++;
  try {
    await work(() => turn === latest);
  } finally {
    if (!--pending && missed) refresh();
  }
}

async function refresh() {
  missed = pending > 0;
  if (missed) return;
  await exclusively(async (isLatest) => {
    const reply = await load(location.href, { headers: { "Fairgrant-Refresh": "1" } }).catch(() => null);
    if (!isLatest()) return;
    if (!reply) return setTrouble(LOST);
    if (reply.moved) return location.assign(reply.response.url);
    if (!reply.response.ok) return setTrouble(reply.problem);
    setTrouble(null);
    show(reply.page);
  });
}

function complain(message) {
  toast.hidden = !message;
  toast.firstChild.textContent = message;
}

// Show another view of this page, or the outcome of an action on it.
function visit(url, options, shown) {
  return exclusively(async (isLatest) => {
    const reply = await load(url, options).catch(() => null);
    if (!reply) return complain("The server cannot be reached. Try again.");
    if (!reply.response.ok) return complain(reply.problem);
    if (reply.moved) return location.assign(reply.response.url);
    if (!isLatest()) return;
    complain(null);
    // Selected text is spared by refreshes, but must not linger in another view.
    if (!document.activeElement.matches("input")) getSelection().removeAllRanges();
    show(reply.page);
    shown?.(reply.response.url);
  });
}

function resetFilters() {
  for (const form of main.querySelectorAll("[data-filter]")) form.reset();
}

function filter(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  const url = new URL(location.pathname, location.href);
  url.search = new URLSearchParams(given);
  if (form.checkValidity()) visit(url, {}, (address) => history.replaceState(null, "", address));
}

// One after another, since an answer can change the hidden fields that the next question sends.
let previews = Promise.resolve();
let polling;

function preview(form, button) {
  const asked = button ? [button.name, button.value] : ["preview", ""];
  previews = previews.then(async () => {
    const body = new URLSearchParams([...new FormData(form), asked]);
    const reply = await load(location.href, { method: "POST", body }).catch(() => null);
    const panels = reply?.page.querySelectorAll("#preview, #whatif") ?? [];
    complain(panels.length ? null : (reply?.problem ?? "The server cannot be reached, so the preview is out of date."));
    for (const panel of panels) morph(document.getElementById(panel.id), panel);
    pollWhileRunning(form);
  });
}

function pollWhileRunning(form) {
  clearTimeout(polling);
  if (form.querySelector("[data-running]")) polling = setTimeout(preview, 1000, form);
}

let typing;
main.addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typing);
  if (form?.matches("[data-filter]")) typing = setTimeout(filter, 200, form);
  if (form?.matches("[data-preview]")) typing = setTimeout(preview, 200, form);
});

main.addEventListener("submit", (event) => {
  const form = event.target;
  clearTimeout(typing);
  if (form.matches("[data-filter]")) filter(form);
  else if (event.submitter?.name === "replay") preview(form, event.submitter);
  else if (event.submitter?.name === "preview") {
    // That is Enter in a field. In one of the what-if's, it starts the replay.
    preview(form, document.activeElement.closest("#whatif")?.querySelector("button[value=start]"));
  } else if (form.matches("[data-action]")) {
    form.closest("[popover]")?.hidePopover();
    visit(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  } else return;
  event.preventDefault();
});

main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-swap]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    const target = link.dataset.show ?? (link.rel && link.closest("section").id);
    visit(link.href, {}, (address) => {
      history.pushState(null, "", address);
      resetFilters();
      document.getElementById(target)?.scrollIntoView({ block: link.rel ? "start" : "nearest" });
    });
  }
  const button = event.target.closest("[data-copy]");
  if (button) {
    // The clipboard's own API is withheld from pages on plain HTTP.
    getSelection().selectAllChildren(button.previousElementSibling);
    if (document.execCommand("copy")) button.textContent = "Copied";
  }
});

main.addEventListener("pointerover", ({ target }) => {
  if (target.matches("time")) target.title = new Date(target.dateTime).toLocaleString();
});

toast.lastChild.addEventListener("click", () => complain(null));

document.getElementById("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (html.dataset.theme || system) === "dark" ? "light" : "dark";
  html.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("fairgrant-theme", html.dataset.theme);
  drawCharts();
});

const current = document.querySelector(".top [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 2;
settle();
if (main.matches("[data-live]")) {
  addEventListener("popstate", () => visit(location.href, {}, resetFilters));
  listen(new URL(`${html.dataset.root}events`, location.href).href, (news) => {
    if (news === "lost") setTrouble(LOST);
    // After a loss, a refresh also finds out whether the session has ended.
    if (news !== "alive" || !lost.hidden) refresh();
    else setTrouble(null);
  });
}
